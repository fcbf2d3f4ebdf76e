# The study's six experiments. Copy this file, and set the dataset's path.
models:
  Kosmos-2, entity: study/kosmos2_entity
  Kosmos-2, parent: study/kosmos2_parent
  Kosmos-2, lexical: study/kosmos2_lexical
  Kosmos-2, without children: study/kosmos2_earlier_dataset
  CogVLM, entity: study/cogvlm_entity
  CogVLM, parent: study/cogvlm_parent
datasets:
  homes: dataset_20240206
