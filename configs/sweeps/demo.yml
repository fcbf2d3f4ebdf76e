# DETR before and after fine-tuning, on the bundled sample. It needs a checkout, for the checkpoint.
models:
  zero-shot: detr
checkpoints:
  fine-tuned: {checkpoint: checkpoints/detr-homes, zoom: none}
prompts: [entity, lexical]
seeds: [0, 1]
options:
  data: {limit: 80}
