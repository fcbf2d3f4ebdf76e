"""Zoom: querying any grounder on crops of an image, to find objects that are too small in the full image."""
