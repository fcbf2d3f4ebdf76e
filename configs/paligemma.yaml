# PaliGemma 2 (3B parameters). Its repository requires a login, and accepting Gemma's terms.
model:
  family: transformers
  dialect: paligemma
  pretrained: google/paligemma2-3b-mix-448
