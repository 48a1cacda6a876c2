"""Made-up rows that cost a model about as much as its training rows did."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scorer.compute.arrays import from_strings, offsets_of, to_arrow
from scorer.model.manifest import Manifest

USUAL_WORDS = 20  # in a row, for a model that does not say
TOTAL_WORDS = 3_000_000
MAX_ROWS = 200_000


def write_generated(manifest: Manifest, path: Path) -> None:
    """Draw words by Zipf's law, for texts whose lengths vary as those of real ones do."""
    random, columns = np.random.default_rng(0), []
    mean = max(2.0, manifest.training.get("mean_words", USUAL_WORDS))
    rows = min(MAX_ROWS, int(TOTAL_WORDS / mean) + 1)
    for k in range(len(manifest.columns)):
        stream = next(s for s in manifest.tokenizer.streams if k in s.columns)
        words = from_strings(stream.encoder.words or ["a"])
        lengths = np.ceil(random.gamma(3, mean / 3 / len(manifest.columns), rows)).astype(int)
        ranks = ((len(words) + 1) ** random.random(lengths.sum())).astype(int) - 1
        texts = pa.LargeListArray.from_arrays(
            to_arrow(offsets_of(lengths)), words.take(to_arrow(ranks))
        )
        columns.append(pc.binary_join(texts, from_strings([" "])[0]))
    pq.write_table(pa.Table.from_arrays(columns, manifest.columns), path)
