# Florence-2 (230M parameters), in the layout that transformers loads without remote code.
model:
  family: transformers
  dialect: florence2
  pretrained: florence-community/Florence-2-base
