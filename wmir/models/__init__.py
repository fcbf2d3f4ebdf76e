"""The model interfaces, the registry, LoRA, and one package per model family."""
