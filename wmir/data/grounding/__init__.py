"""The readers, prompts and filters behind `wmir.data.benchmark`."""
