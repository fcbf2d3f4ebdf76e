# Kosmos-2 by entity name, on objects without a parent. The study's table is from an earlier dataset, which
# this only approximates.
protocol: study
threshold: 0.5
model:
  family: kosmos2
  pretrained: microsoft/kosmos-2-patch14-224
  precision: fp32
  template: "<grounding><phrase>{phrase}</phrase>"
data:
  prompt: entity
  children: false
  limit: 5014
  sample_by: row
  seed: 42
