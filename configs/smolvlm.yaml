# SmolVLM (256M parameters). Small enough for a laptop. It gives useful boxes only after fine-tuning.
model:
  family: transformers
  dialect: digits
  pretrained: HuggingFaceTB/SmolVLM-256M-Instruct
lora:
  dropout: 0
train:
  flip: false  # so that later epochs find every image's features in the cache
  learning_rate: 5.0e-4
