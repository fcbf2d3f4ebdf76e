# The detector baseline: DETR, trained on COCO. Small enough for a laptop.
model:
  family: detector
  pretrained: facebook/detr-resnet-50
lora:
  dropout: 0
train:
  epochs: 2
  flip: false  # so that the second epoch finds every image's features in the cache
  batch_size: 2
  learning_rate: 5.0e-4
  head_learning_rate: 3.0e-3
