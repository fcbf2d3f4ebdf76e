# A phrasing that the study tried on small batches. It runs on the rows of kosmos2_parent, to compare with that.
protocol: study
threshold: 0.5
model:
  family: kosmos2
  pretrained: microsoft/kosmos-2-patch14-224
  precision: fp32
  template: "<grounding><phrase>{phrase}</phrase>"
data:
  prompt: "there is a {entity} on the {parent}"
  fallback: "there is a {entity}"
  limit: 10000
  sample_by: row
  seed: 42
