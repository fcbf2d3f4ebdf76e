# The same network at the published size, with CMM's settings for CLEVR. It needs a GPU.
task: questions
model:
  family: question_network
  pretrained: timm/resnet101.tv_in1k
train:
  epochs: 120
  batch_size: 6  # images, each with about 10 questions
  learning_rate: 2.5e-4
  weight_decay: 1.0e-5
  validation_rows: 10000
  save_every: 500
