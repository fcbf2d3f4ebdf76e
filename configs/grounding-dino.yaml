# Grounding DINO, an open-vocabulary detector.
model:
  family: open_vocabulary
  pretrained: IDEA-Research/grounding-dino-tiny
