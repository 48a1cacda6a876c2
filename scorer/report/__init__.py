"""Looking inside a model: the evaluation page, explanations and word vectors."""
