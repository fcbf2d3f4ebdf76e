# Qwen3-VL (2B parameters).
model:
  family: transformers
  dialect: qwen3
  pretrained: Qwen/Qwen3-VL-2B-Instruct
  processor_options:
    size: {shortest_edge: 65536, longest_edge: 1048576}  # in pixels per image: at most 1,024 tokens
