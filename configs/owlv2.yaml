# OWLv2, an open-vocabulary detector.
model:
  family: open_vocabulary
  pretrained: google/owlv2-base-patch16-ensemble
