"""Komatsu et al.'s Nearest Neighbor Future Captioning Model, and its baselines."""
