"""The settings of a training run, and the recipes that ship.

Five recipes have the architectures and sizes of well-known Keras classifiers. Unlike those, they
mask padding, count no vocabulary in test rows, and save a moving average of the weights.
"""
