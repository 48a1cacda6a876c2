"""A Parquet file as it is stored, for a writer that takes over its pages or its annotations."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from scorer.errors import ScoreError, first_sentence
from scorer.storage.places import Place
from scorer.tables.parquet import sizing
from scorer.tables.parquet.footer import Column, Damaged, Encrypted, Footer
from scorer.tables.parquet.thrift import ThriftError


class StoredParquet(NamedTuple):
    path: Place
    file: pa.NativeFile
    footer: Footer
    columns: dict[str, Column]
    metadata: dict[bytes, bytes]  # The keys of the Arrow schema.


@contextmanager
def explained(path: Place) -> Iterator[None]:
    """Turn whatever is wrong with the file into one sentence."""
    try:
        yield
    except Encrypted:
        raise ScoreError(
            f"{path} is encrypted, in whole or in part; score a decrypted copy."
        ) from None
    except sizing.PageTooLarge:
        raise ScoreError(
            f"{path} has a page that expands more than {sizing.MAX_EXPANSION} times and "
            f"is then over the limit of {sizing.MAX_PAGE_BYTES // 2**20} MiB; "
            "write the file again with smaller pages or row groups."
        ) from None
    except (Damaged, ThriftError, UnicodeError, pa.ArrowException, OSError) as error:
        raise ScoreError(
            f"{path} cannot be read as Parquet ({first_sentence(error, 200)}); "
            "check that it is complete and not damaged."
        ) from error
