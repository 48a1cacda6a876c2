"""The part of a model that turns its text columns into ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from scorer.compute.stored import Count, Id, Size, checked, read_record
from scorer.errors import require
from scorer.text.encoded import Encoder
from scorer.text.fasttext import FastTextEncoder
from scorer.text.ngrams import NgramEncoder
from scorer.text.overlap import Overlap
from scorer.text.subwords import SubwordEncoder
from scorer.text.words import WordEncoder

FIRST_TWO = (0, 1)
MAX_STREAMS = 1024
ENCODERS: dict[str, Callable[[dict[str, Any]], Encoder]] = {
    "fasttext": FastTextEncoder.from_json,
    "ngrams": NgramEncoder.from_json,
    "subwords": SubwordEncoder.from_json,
    "words": WordEncoder.from_json,
}


@dataclass(frozen=True)
class Stream:
    """How one `ids_k` input of the graph is made. The model file calls this a stream."""

    # Positions in `Manifest.columns`. Several are joined in this order.
    columns: Annotated[list[Count], Meta(min_length=1)]
    encoder: Encoder
    max_length: Size
    pad_id: Id = 0

    @property
    def has_counts(self) -> bool:
        """Whether the graph takes term frequencies, as `counts_k`, beside the ids."""
        return isinstance(self.encoder, NgramEncoder) and self.encoder.counting is not None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        stream = read_record(cls, stored, encoder=_read_encoder)
        encoder = stream.encoder
        require(stream.pad_id < encoder.size, "pad_id is outside the vocabulary")
        if isinstance(encoder, SubwordEncoder):
            template = max(encoder.templates[: len(stream.columns)], key=len)
            require(stream.max_length >= len(template), "max_length leaves no room for a text")
        return stream

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"encoder": self.encoder.to_json()}


@dataclass(frozen=True)
class Tokenizer:
    """All that turns text columns into the graph's inputs."""

    streams: list[Stream]
    overlap: Overlap | None = None
    # The two columns whose overlap is measured.
    compared: Annotated[Sequence[Count], Meta(min_length=2, max_length=2)] = FIRST_TWO
    # The input of a network that the model has as well as n-grams, such as a sentence encoder.
    # Unlike other streams, it reads each of its columns separately.
    embedded: Stream | None = None
    markup: Literal["keep", "strip"] = "keep"  # "strip" removes HTML and Markdown first.

    @cached_property
    def of_embedded(self) -> "Tokenizer | None":
        """The tokenizer of the embedded network, which has a stream for each column."""
        if not self.embedded:
            return None
        return Tokenizer([replace(self.embedded, columns=[k]) for k in self.embedded.columns])

    @cached_property
    def separate_columns(self) -> bool:
        """Whether there are several columns, and no stream reads them together."""
        return len(self.streams) > 1 and len(self.streams[0].columns) == 1

    @cached_property
    def joiner(self) -> SubwordEncoder | None:
        """The encoder that joins a pair's texts into one sequence, if the model has one."""
        main = self.streams[0]
        if len(main.columns) > 1 and isinstance(main.encoder, SubwordEncoder):
            return main.encoder
        return None

    @property
    def has_language(self) -> bool:
        """Whether the model abstains on texts that are not in its language."""
        encoders = (stream.encoder for stream in self.streams)
        return any(isinstance(e, NgramEncoder) and e.language for e in encoders)

    @property
    def format_version(self) -> int:
        """The oldest format of model file that can describe this tokenizer."""
        encoders = [stream.encoder for stream in (*self.streams, self.embedded) if stream]
        has_prefix = any(isinstance(e, SubwordEncoder) and e.prefix for e in encoders)
        is_fasttext = isinstance(encoders[0], FastTextEncoder)
        embeds_words = self.embedded and isinstance(self.embedded.encoder, WordEncoder)
        languages = [e.language for e in encoders if isinstance(e, NgramEncoder) and e.language]
        has_verdicts = any(language.verdicts for language in languages)
        if has_prefix or is_fasttext or embeds_words or has_verdicts or self.markup == "strip":
            return 3
        columns = {column for stream in self.streams for column in stream.columns}
        shares_a_stream = len(self.streams[0].columns) > 1 and not self.joiner
        has_counts = any(stream.has_counts for stream in self.streams)
        has_new_parts = self.has_language or has_counts or self.embedded
        return 2 if has_new_parts or shares_a_stream or len(columns) > 2 else 1

    def check_columns(self, count: int) -> None:
        """Raise a ValueError unless the streams read a model's `count` text columns."""
        read = [stream.columns for stream in self.streams]
        single = [[column] for column in range(count)]
        if self.joiner:
            fits = read == [list(range(max(2, count)))]
        elif self.separate_columns:
            fits = read[:count] == single and all(columns in single for columns in read)
        else:
            reads_all = sorted(read[0]) == list(range(count))
            fits = reads_all and all(columns in single for columns in read[1:])
        require(fits, "the streams do not match the text columns")
        require(count > 1 or len(read) == 1, "a model of one column has one stream")
        if self.overlap:
            fits = self.separate_columns and max(self.compared) < count
            require(fits, "overlap needs a stream for each of two texts")
        if self.embedded:
            is_sequence = isinstance(self.embedded.encoder, SubwordEncoder | WordEncoder)
            fits = is_sequence and self.embedded.columns == list(range(count))
            require(fits, "embedded must read the words or sub-words of every text column")

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {
            "streams": [stream.to_json() for stream in self.streams],
            "overlap": self.overlap and self.overlap.to_json(),
        }
        if tuple(self.compared) != FIRST_TWO:
            stored["compared"] = list(self.compared)
        if self.embedded:
            stored["embedded"] = self.embedded.to_json()
        if self.markup != "keep":
            stored["markup"] = self.markup
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return read_record(
            cls, stored, streams=_read_streams, overlap=Overlap.from_json, embedded=Stream.from_json
        )


def _read_streams(stored: Any) -> list[Stream]:
    streams = checked(stored, Annotated[list[Any], Meta(min_length=1, max_length=MAX_STREAMS)])
    return [Stream.from_json(stream) for stream in streams]


def _read_encoder(stored: Any) -> Encoder:
    kind = str(checked(stored, dict).get("type"))
    require(kind in ENCODERS, f"there is no encoder of the type {kind!r}")
    return ENCODERS[kind](stored)
