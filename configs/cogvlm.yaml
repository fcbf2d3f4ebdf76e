# CogVLM (17B parameters, 35 GB in bf16). For a smaller GPU, add --model.quantization 8bit or 4bit.
model:
  family: cogvlm
  pretrained: zai-org/cogvlm-grounding-generalist-hf
train:
  batch_size: 1
  accumulate: 4
  learning_rate: 1.0e-4
  gradient_checkpointing: true
