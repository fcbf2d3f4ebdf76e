"""CogVLM-17B in PyTorch, with the parameter names of the published checkpoint."""
