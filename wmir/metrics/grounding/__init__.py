"""The scoring of boxes."""
