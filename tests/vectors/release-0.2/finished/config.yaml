model:
  family: cogvlm
  pretrained: /models/cogvlm-tiny
  revision: null
  precision: fp32
  quantization: none
  template: Where is the {phrase}?
  max_boxes: 3
  max_tokens: 4
  tokenizer: /models/tokenizer
  image_size: null
  phrase_encoder: null
  min_similarity: null
data:
  root: /data/homes
  images: null
  box_format: null
  split: null
  split_seed: 0
  unseen_by: null
  limit: null
  sample_by: image
  seed: 42
  prompt: entity
  fallback: '{entity}'
  words: one
  children: true
  entities: null
  min_size: 0.0
  max_skipped: 0.05
zoom: none
threshold: 0.5
buckets:
  tiny: 0.001
  small: 0.01
  medium: 0.1
accelerator: cpu
devices: 1
workers: null
wandb: null
lora:
  rank: 1
  alpha: 2
  dropout: 0
  language: true
  projection: true
  vision: false
train:
  epochs: 3
  steps: 4
  batch_size: 2
  accumulate: 1
  learning_rate: 0.01
  head_learning_rate: 0.003
  weight_decay: 0.01
  warmup: 0.05
  clip: 1.0
  gradient_checkpointing: false
  prompts: null
  flip: true
  crop: 1.0
  validate_every: 2
  validation_rows: 2000
  patience: 5
  save_every: 1
  seed: 0
nodes: 1
strategy: ddp
