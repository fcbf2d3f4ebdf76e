"""Image-text-to-text models that run on the unmodified code of transformers, such as SmolVLM."""
