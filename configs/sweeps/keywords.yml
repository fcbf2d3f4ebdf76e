# The keyword models on figures.jsonl in the working directory. docs/keywords.md has the results.
trainings:
  ranker: keywords
  ranker, no image: {config: keywords, model: {variant: no_image}}
  paper: keywords-paper
  paper, no image: {config: keywords-paper, model: {variant: no_image}}
  paper, no document: {config: keywords-paper, model: {variant: no_document}}
  paper, no topics: {config: keywords-paper, model: {variant: no_topics}}
  Lavrenko: {config: keywords-paper, model: {variant: lavrenko}}
  tf-idf: {task: keywords, model: {family: keyword_baseline, variant: tfidf}}
  title: {task: keywords, model: {family: keyword_baseline, variant: title}}
  frequent words: {task: keywords, model: {family: keyword_baseline, variant: frequent}}
checkpoints:
  ranker, another's image: {checkpoint: ranker, data: {shuffle_images: true}}
  paper, another's image: {checkpoint: paper, data: {shuffle_images: true}}
datasets: [figures.jsonl]
options:
  data: {split: test}
