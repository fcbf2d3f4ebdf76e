"""Summaries, tables, plots and pages, and one renderer per task. This package imports no torch."""
