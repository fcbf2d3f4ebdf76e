"""Speed comparisons of wmir with its baselines. `python -m benchmarks --help` lists the options."""
