"""Grounding's part of the reports: boxes drawn on images, the types of miss, and the study's files."""
