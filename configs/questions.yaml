# Zheng et al.'s network on ResNet features, at a size that trains on a CPU.
task: questions
model:
  family: question_network
  pretrained: timm/resnet18.a1_in1k
  steps: 2
  channels: 48
  text_width: 64
train:
  epochs: 6
  batch_size: 8
  optimizer: muon
  learning_rate: 3.0e-3
  weight_decay: 0.05
  validation_rows: 2000
  save_every: 500
