# CogVLM by entity name. The study did not record its prompt; this one is from its notes.
protocol: study
threshold: 0.5
model:
  family: cogvlm
  pretrained: zai-org/cogvlm-grounding-generalist-hf
  precision: bf16
  template: "Where is the {phrase}?"
data:
  prompt: entity
  limit: 10000
  sample_by: row
  seed: 42
