"""The one tokenizer: characters, then tokens, then a model's ids."""
