# The recipe of checkpoints/questions-nlvr. The network reads the pixels of each of the three boxes.
task: questions
model:
  family: question_network
  image_size: 100
  panels: 3
  steps: 2
  channels: 48
  text_encoder: lstm
  text_width: 96
train:
  epochs: 3
  batch_size: 18
  optimizer: muon
  learning_rate: 4.0e-3
  weight_decay: 0.02
  validation_rows: 10000
  validate_every: 500
  patience: null
  save_every: 500
  recolor: true
  synthetic: 2
