"""The job of corpus.py in datatrove. Run it only under `unshare -n`: its filters can download.

Usage: python datatrove_peer.py INPUT OUTPUT LANGUAGE_MODEL QUALITY_MODEL LABEL PROCESSES
"""

import sys

import fsspec.compression
import zstandard
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import FastTextClassifierFilter, LanguageFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.lid import FT176LID

ENGLISH, QUALITY = 0.65, 0.5


def open_zstandard(file, mode="rb"):
    """Write at level 1, as score does. The level of fsspec's own choice may be much slower."""
    if "r" in mode:
        return zstandard.ZstdDecompressor().stream_reader(file)
    return zstandard.ZstdCompressor(level=1).stream_writer(file)


def main(source: str, output: str, language: str, quality: str, label: str, processes: str) -> None:
    fsspec.compression.register_compression("zstd", open_zstandard, "zst", force=True)
    FT176LID.MODEL_URL = language

    def writer(folder: str) -> JsonlWriter:
        return JsonlWriter(f"{output}/{folder}", compression="zstd")

    pipeline = [
        JsonlReader(source),
        LanguageFilter("en", ENGLISH, exclusion_writer=writer("rejected/language")),
        FastTextClassifierFilter(
            quality,
            keep_labels=(label, QUALITY),
            newline_replacement=" ",
            exclusion_writer=writer("rejected/quality"),
        ),
        writer("kept"),
    ]
    # There is one task for each process, because each task loads the models again.
    tasks = int(processes)
    LocalPipelineExecutor(pipeline, tasks, logging_dir=f"{output}/logs", start_method="fork").run()


if __name__ == "__main__":
    main(*sys.argv[1:])
