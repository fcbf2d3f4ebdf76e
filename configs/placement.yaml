# Komatsu et al.'s Nearest Neighbor Future Captioning Model, at a size that trains on a CPU.
task: placement
model:
  family: placement_network
train:
  epochs: 12
  batch_size: 12
  optimizer: muon
  learning_rate: 4.0e-3
  weight_decay: 0.05
  patience: null
  validation_rows: 1000
  save_every: 500
