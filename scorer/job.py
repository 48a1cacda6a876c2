"""Score one file: read, score and write, overlapped, and publish the result."""

import os
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from scorer.arrays import from_strings
from scorer.columns import as_text, find_column, find_texts
from scorer.decision import Decision
from scorer.errors import ScoreError, listing
from scorer.model import Model, load
from scorer.parallel import ordered_map
from scorer.progress import progress_bar
from scorer.publish import check_output, published
from scorer.summary import Counts, Summary
from scorer.tables.formats import format_of, open_reader, open_writer
from scorer.tables.reader import Chunk, Reader, Reading
from scorer.tables.writer import Layout, Writer


@dataclass(frozen=True, kw_only=True)
class Options(Decision, Reading):
    """The options of `score run` and `scorer.run`."""

    text: Sequence[str] = ()
    keep: Sequence[str] | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("text", "keep"):
            if isinstance(getattr(self, name), str):
                object.__setattr__(self, name, [getattr(self, name)])


def run(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    model: Model | str | os.PathLike[str] | None = None,
    device: str = "auto",
    threads: int | None = None,
    **options: Any,
) -> Summary:
    """Score a file. The output defaults to NAME.scored.EXT beside it; see `Options` for the rest.

    `device` applies when `model` is a name, not a loaded model.
    """
    started, chosen, path = time.perf_counter(), Options(**options), Path(source)
    if not isinstance(model, Model):
        model = load(model, device, threads)
    with open_reader(path, chosen, chosen.text or model.manifest.columns) as reader:
        target = Path(output) if output else path.with_name(f"{path.stem}.scored{path.suffix}")
        check_output(target, path)
        format_of(target)
        counts = _score_file(reader, target, model, chosen, threads or model.threads)
    return Summary.of(counts, model, path, target, time.perf_counter() - started)


def _score_file(
    reader: Reader, target: Path, model: Model, options: Options, threads: int
) -> Counts:
    source, manifest = str(reader.path), model.manifest
    texts = find_texts(reader.names, options.text, manifest, source, reader.strings)
    keep = None
    if options.keep is not None:
        keep = [find_column(reader.names, name, "--keep", source) for name in options.keep]
        keep = list(dict.fromkeys(keep))
    nothing = model.scores([from_strings([]) for _ in texts])
    layout = Layout(reader, keep, options.table(nothing, manifest.labels)[0].schema, target)

    with published(target) as file:
        writer = open_writer(file, layout)
        try:
            counts = _stream(reader, texts, model, options, writer, threads)
            if counts.rows and counts.blank == counts.rows:
                raise ScoreError(
                    f"No row of {source} has any text in {listing(texts)}; "
                    "name the right column with --text."
                )
            writer.finish()
        except BaseException:
            writer.abandon()
            raise
    return counts


def _stream(
    reader: Reader, texts: list[str], model: Model, options: Options, writer: Writer, threads: int
) -> Counts:
    labels = model.manifest.labels
    extra = reader.text_schema([name for name in texts if name not in writer.needs.names])

    def work(chunk: Chunk) -> tuple[Any, Counts, float]:
        batch = chunk()
        scores = model.scores([as_text(batch.table[name], name) for name in texts])
        results, classes = options.table(scores, labels)
        return writer.encode(batch, results), Counts.of(scores, classes), batch.progress

    total = Counts.none(len(labels))
    chunks = reader.chunks(pa.schema([*writer.needs, *extra]))
    with (
        progress_bar(reader.path.name, options.progress) as show,
        closing(ordered_map(work, chunks, threads)) as finished,
    ):
        for encoded, counts, progress in finished:
            writer.write(encoded)
            total += counts
            show(progress, f"{total.rows:,} rows")
    return total
