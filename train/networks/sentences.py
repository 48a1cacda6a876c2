"""A frozen sentence encoder: a transformer whose token states are pooled into one unit vector."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from scorer.compute.arrays import Array
from scorer.compute.progress import row_progress
from scorer.model.schema import read_architecture
from scorer.text.encoded import Encoded
from scorer.text.inputs import Inputs
from scorer.train.networks.bert import ACTIVATIONS
from scorer.train.networks.transformer import bfloat16, network_for, pooled, unit_length

CPU_BATCH_IDS, GPU_BATCH_IDS = 2**10, 2**15


class SentenceEncoder(nn.Module):
    def __init__(self, architecture: Mapping[str, Any], pooling: str) -> None:
        super().__init__()
        sizes = read_architecture(dict(architecture))
        self.pooling, self.unpooled_tokens = pooling, sizes.unpooled_tokens
        self.transformer = network_for(architecture, classes=2)
        self.dense = nn.Sequential()
        width = sizes.width
        for layer in sizes.dense:
            self.dense.extend([nn.Linear(width, layer.width), ACTIVATIONS[layer.activation]])
            width = layer.width
        self.kept_width = sizes.kept_width
        self.requires_grad_(False)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        states = self.transformer.token_states(ids, lengths)
        vectors = self.dense(pooled(states, lengths, self.pooling, self.unpooled_tokens))
        if self.kept_width:
            vectors = vectors[:, : self.kept_width]
        return unit_length(vectors.float())


def embedding_width(architecture: Mapping[str, Any]) -> int:
    sizes = read_architecture(dict(architecture))
    width = sizes.dense[-1].width if sizes.dense else sizes.width
    return min(width, sizes.kept_width or width)


class Embedder:
    """Caches each text's embedding, so that all the fits of a training run share the work.

    Without `is_exact` it uses bfloat16 where the hardware has it, which is several times as fast
    and is precise enough to learn from.
    """

    def __init__(self, encoder: SentenceEncoder, is_exact: bool = False) -> None:
        self.encoder, self.is_exact = encoder, is_exact
        self._cache: dict[bytes, Array] = {}

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # The weights never change, and a copy would embed every text again.

    def embed(self, inputs: Inputs, rows: Array, device: torch.device) -> list[Tensor]:
        """Return the embeddings of some rows on the CPU, as a matrix for each column."""
        self.encoder.to(device).eval()
        columns = []
        for k, stream in enumerate(inputs.streams):
            texts, text_of_row = inputs.texts_of(k, rows)
            vectors = self._of_texts(inputs.encoded[k], texts, stream.pad_id)
            columns.append(
                torch.from_numpy(vectors if text_of_row is None else vectors[text_of_row])
            )
        return columns

    def _of_texts(self, encoded: Encoded, texts: Array, pad_id: int) -> Array:
        ids, offsets = encoded.ids, encoded.offsets.tolist()
        keys = [ids[offsets[text] : offsets[text + 1]].tobytes() for text in texts.tolist()]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._cache}
        if new:
            self._embed_new(encoded, new, pad_id)
        return np.stack([self._cache[key] for key in keys])

    def _embed_new(self, encoded: Encoded, texts: dict[bytes, int], pad_id: int) -> None:
        """Embed the longest texts first, in batches of about one length."""
        device = self.encoder.transformer.device
        precision = nullcontext() if self.is_exact else bfloat16(device)
        budget = CPU_BATCH_IDS if device.type == "cpu" else GPU_BATCH_IDS
        keys, lengths = sorted(texts, key=len, reverse=True), encoded.lengths
        done = 0
        with row_progress("Embedding", len(keys)) as advance, torch.no_grad(), precision:
            while done < len(keys):
                batch = keys[done : done + max(1, budget // lengths[texts[keys[done]]])]
                padded = encoded.padded(np.array([texts[key] for key in batch]), pad_id)
                vectors = self.encoder(*(torch.from_numpy(array).to(device) for array in padded))
                self._cache.update(zip(batch, vectors.float().cpu().numpy(), strict=True))
                done += len(batch)
                advance(len(batch))
