# The placement models on placements.jsonl in the working directory. docs/placement-models.md describes them.
trainings:
  NNFCM: {config: placement, train: &budget {epochs: 6, validate_every: 120}}
  no CAM: {config: placement, train: *budget, model: {variant: no_cam}}
  no CAIE: {config: placement, train: *budget, model: {variant: no_caie}}
  RFCM: {config: placement, train: *budget, model: {variant: rfcm}}
  SAT: {config: placement, train: *budget, model: {variant: sat}}
checkpoints:
  no NNCM: {checkpoint: NNFCM, model: {neighbor_weight: 0}}
  another destination: {checkpoint: NNFCM, data: {shuffle_images: true}}
datasets: [placements.jsonl]
seeds: [0, 1, 2]
options:
  data: {split: test}
