# The ablations of the question network, and its web stage. docs/questions.md has the commands that render the data.
trainings:
  full: questions
  no memory: {config: questions, model: {variant: no_memory}}
  no language modulation: {config: questions, model: {variant: no_language_modulation}}
  CMM: {config: questions, model: {variant: cmm}}
  FiLM: {config: questions, model: {variant: film}}
  CNN+LSTM: {config: questions, model: {variant: cnn_lstm}}
  question only: {config: questions, model: {variant: question_only}}
  more clean epochs: {config: questions, checkpoint: full, train: {epochs: 1.5, learning_rate: 3.0e-4}}
  web, 0% wrong, CE:
    {config: questions, checkpoint: full, train: {epochs: 0}, web: {root: web/tags-0.jsonl, epochs: 2, reverse_weight: 0}}
  web, 0% wrong, SCE:
    {config: questions, checkpoint: full, train: {epochs: 0}, web: {root: web/tags-0.jsonl, epochs: 2, reverse_weight: 1}}
  web, 20% wrong, CE:
    {config: questions, checkpoint: full, train: {epochs: 0}, web: {root: web/tags-0.2.jsonl, epochs: 2, reverse_weight: 0}}
  web, 20% wrong, SCE:
    {config: questions, checkpoint: full, train: {epochs: 0}, web: {root: web/tags-0.2.jsonl, epochs: 2, reverse_weight: 1}}
  web, 40% wrong, CE:
    {config: questions, checkpoint: full, train: {epochs: 0}, web: {root: web/tags-0.4.jsonl, epochs: 2, reverse_weight: 0}}
  web, 40% wrong, SCE:
    {config: questions, checkpoint: full, train: {epochs: 0}, web: {root: web/tags-0.4.jsonl, epochs: 2, reverse_weight: 1}}
datasets: [homes]
options:
  data: {split: test}
