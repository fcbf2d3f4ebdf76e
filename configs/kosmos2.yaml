# Kosmos-2 (1.7B parameters), the default model.
model:
  family: kosmos2
  pretrained: microsoft/kosmos-2-patch14-224
