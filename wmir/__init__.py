"""Benchmark and fine-tune vision-language models at finding household objects."""

__version__ = "0.3.0"
