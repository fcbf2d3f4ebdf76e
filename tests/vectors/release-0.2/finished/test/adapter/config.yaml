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
  split: test
  split_seed: 0
  unseen_by: /checkpoints/finished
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
checkpoint: /checkpoints/finished
protocol: instance
spread: false
batch_size: null
batch_tokens: null
