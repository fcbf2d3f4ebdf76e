"""Baseline implementations, as a user would write them without wmir."""
