# The best annotator: boosted trees over signals from the text, DINOv2 and MiniLM.
task: keywords
model:
  family: keyword_ranker
