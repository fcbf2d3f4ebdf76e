# DETR trained with zoom, as in checkpoints/detr-homes. Crops supply the detail, so each pass can be small.
model:
  family: detector
  pretrained: facebook/detr-resnet-50
  image_size: 480
zoom: auto
lora:
  dropout: 0
train:
  epochs: 2
  flip: false  # so that the second epoch finds every crop's features in the cache
  batch_size: 4
  learning_rate: 7.0e-4
  head_learning_rate: 3.0e-3
  validation_rows: 700
