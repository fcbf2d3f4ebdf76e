# Qwen2.5-VL (3B parameters).
model:
  family: transformers
  dialect: qwen2.5
  pretrained: Qwen/Qwen2.5-VL-3B-Instruct
  processor_options:
    size: {shortest_edge: 50176, longest_edge: 802816}  # in pixels per image: at most 1,024 tokens
