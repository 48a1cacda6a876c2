"""The blocks that a recipe can name. To add one, write its class in blocks.py and list it here.

The tables give each class by name, so that checking a recipe does not import PyTorch.
"""

import pkgutil
from typing import Any

POOLINGS = {
    "last": "networks.blocks:LastPooling",
    "max": "networks.blocks:MaxPooling",
    "mean": "networks.blocks:MeanPooling",
    "attention": "networks.blocks:AttentionPooling",
}

# Where an entry has several blocks, each reads the same states and is pooled separately.
ATTENTIONS = {
    "none": ["networks.blocks:NoAttention"],
    "self": ["networks.blocks:SelfAttention"],
    "multihead": ["networks.blocks:MultiHeadAttention"],
    "both": ["networks.blocks:SelfAttention", "networks.blocks:MultiHeadAttention"],
}


def resolve(reference: str) -> Any:
    """Import the class or function that `module:name` refers to, within `scorer.train`."""
    return pkgutil.resolve_name(f"scorer.train.{reference}")
