"""Made-up rows that cost a model about as much as its training rows did."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scorer.compute.arrays import from_strings, offsets_of, to_arrow
from scorer.model.manifest import Manifest

USUAL_WORDS = 20  # A row has this many words if the model does not record its own mean.
TOTAL_WORDS = 3_000_000
MAX_ROWS = 200_000
GAMMA_SHAPE = 3  # Lengths follow a gamma distribution, which has a tail of long texts.


def write_generated(manifest: Manifest, path: Path) -> None:
    """Draw words by Zipf's law, for texts whose lengths vary as those of real ones do."""
    random = np.random.default_rng(0)
    mean_words = max(2.0, manifest.statistics.mean_words if manifest.statistics else USUAL_WORDS)
    rows = min(MAX_ROWS, int(TOTAL_WORDS / mean_words) + 1)
    words_per_text = mean_words / len(manifest.columns)
    space = from_strings([" "])[0]
    columns = []
    for side in range(len(manifest.columns)):
        stream = next(stream for stream in manifest.tokenizer.streams if side in stream.columns)
        vocabulary = from_strings(stream.encoder.words or ["a"])
        lengths = random.gamma(GAMMA_SHAPE, words_per_text / GAMMA_SHAPE, rows)
        lengths = np.ceil(lengths).astype(int)
        # A log-uniform rank makes a word's frequency inversely proportional to its rank.
        log_uniform = (len(vocabulary) + 1) ** random.random(lengths.sum())
        words = vocabulary.take(to_arrow(log_uniform.astype(int) - 1))
        texts = pa.LargeListArray.from_arrays(to_arrow(offsets_of(lengths)), words)
        columns.append(pc.binary_join(texts, space))
    pq.write_table(pa.Table.from_arrays(columns, manifest.columns), path)
