"""Grounding: from an image and a phrase to boxes."""
