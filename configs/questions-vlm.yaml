# SmolVLM (256M parameters) on questions, zero-shot or with LoRA.
task: questions
model:
  family: question_vlm
  pretrained: HuggingFaceTB/SmolVLM-256M-Instruct
lora:
  dropout: 0
train:
  learning_rate: 5.0e-4
