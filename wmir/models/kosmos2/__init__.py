"""Kosmos-2, on the modules of transformers."""
