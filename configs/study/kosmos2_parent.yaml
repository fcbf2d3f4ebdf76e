# Kosmos-2 with the parent named: "Mug on the Dining Table".
protocol: study
threshold: 0.5
model:
  family: kosmos2
  pretrained: microsoft/kosmos-2-patch14-224
  precision: fp32
  template: "<grounding><phrase>{phrase}</phrase>"
data:
  prompt: parent
  limit: 10000
  sample_by: row
  seed: 42
