"""Training in PyTorch. `recipe` imports nothing heavy, so that the command line can list it."""
