# Feng and Lapata's model: a relevance model on grid features, with topic re-ranking. It downloads nothing.
task: keywords
model:
  family: keyword_relevance
