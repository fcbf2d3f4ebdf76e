# Kosmos-2 by entity name.
protocol: study
threshold: 0.5
model:
  family: kosmos2
  pretrained: microsoft/kosmos-2-patch14-224
  precision: fp32
  template: "<grounding><phrase>{phrase}</phrase>"
data:
  prompt: entity
  limit: 10000
  sample_by: row
  seed: 42
