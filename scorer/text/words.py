"""A text as a sequence of word ids, for neural models."""

from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from scorer.arrays import Array, from_strings, offsets_of, to_arrow
from scorer.kernels import kernel
from scorer.packing import pack, unpack, unpack_words
from scorer.text.characters import Characters
from scorer.text.encoded import Encoded, merge_distinct
from scorer.text.index import Index
from scorer.text.sentences import Windows
from scorer.text.tokens import Tokens, ranks, split

URL = r"(?i)(https?://|www\.)\S+"
DROPPED = 0
CACHE_WORDS = 2**18
MAX_STEMMED = 40  # characters


@cache
def _stemmer() -> Any:
    from nltk.stem.porter import PorterStemmer

    return PorterStemmer()


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How a text becomes words."""

    remove_urls: bool
    deleted: str  # characters taken out before the text is split: isn't becomes isnt
    dropped: str  # characters that are no word by themselves
    letters_only: bool
    stem: bool
    keep_unknown: bool
    keep_end: bool  # a long text loses its start, not its end
    distinct: bool  # a word counts once
    windows: Windows | None

    def word(self, token: str) -> str | None:
        """Return the word that a folded token counts as, if any."""
        if len(token) == 1 and token in self.dropped:
            return None
        if self.letters_only:
            token = token.partition("'")[0]
            if any(c.isdecimal() for c in token):
                return None
        stems = self.stem and token.isascii() and len(token) <= MAX_STEMMED
        return str(_stemmer().stem(token)) if stems else token

    def tokens(self, texts: pa.Array, characters: Characters) -> tuple[Tokens, Array, Array]:
        """Tokenize. Also return where each text's sentences begin, and which texts were cut."""
        if self.remove_urls:
            import pyarrow.compute as pc

            texts = pc.replace_substring_regex(texts.cast(pa.large_binary()), URL, " ")
        bounds, cut = np.arange(len(texts) + 1), np.zeros(len(texts), bool)
        if self.windows:
            texts, bounds, cut = self.windows.sentences(texts)
        tokens = split(texts, characters, self.deleted, self.keep_end)
        return tokens, bounds, cut | _any_between(tokens.cut, bounds)


@dataclass(frozen=True, eq=False)
class WordEncoder:
    """Ids count from 1 through `words`. The one after them stands for every unknown word."""

    characters: Characters
    rules: Rules
    words: list[str]
    forms: list[str]  # tokens that need no rule applied, such as every known form of a stem
    form_ids: Array
    _resolved: dict[int, int] = field(default_factory=dict, init=False, repr=False)

    @property
    def size(self) -> int:
        return len(self.words) + 2

    @cached_property
    def _index(self) -> tuple[Index, Array]:
        keys = split(from_strings(self.forms), self.characters).keys
        return Index(keys), np.append(self.size - 1, self.form_ids).astype(np.int32)

    @cached_property
    def _word_ids(self) -> dict[str | None, int]:
        return {None: DROPPED} | {word: at for at, word in enumerate(self.words, 1)}

    def encode(self, texts: pa.Array, max_length: int) -> Encoded:
        """A text with no word to give has one padding id, so that no model meets an empty one."""
        rules = self.rules
        tokens, bounds, cut = rules.tokens(texts, self.characters)
        ids = self._ids(tokens)
        starts = tokens.offsets[bounds]
        unknown = np.diff(ranks((ids == self.size - 1).nonzero()[0], starts))
        words = np.diff(starts - ranks((ids == DROPPED).nonzero()[0], starts))
        if not rules.keep_unknown:
            ids[ids == self.size - 1] = DROPPED

        offsets = tokens.offsets
        if rules.windows:
            ids, offsets, clipped = _clip(ids, offsets, rules.windows.length, False, False)
            offsets, cut = offsets[bounds], cut | _any_between(clipped, bounds)
        if rules.distinct:
            ids, offsets = merge_distinct([(ids, offsets)], self.size, len(ids), cut)
        ids, offsets, clipped = _clip(ids, offsets, max_length, rules.keep_end, True)

        blank = starts[1:] == starts[:-1]
        if blank.any():  # the rules may have removed all that there was
            blank[blank] = split(texts.take(to_arrow(blank.nonzero()[0])), self.characters).blank
        return Encoded(ids, offsets, blank, cut | clipped, words, unknown)

    def _ids(self, tokens: Tokens) -> Array:
        index, form_ids = self._index
        forms = index.find(tokens.keys)
        ids: Array = form_ids.take(forms)
        if self.rules.stem or self.rules.letters_only:
            new = (forms == 0).nonzero()[0]
            keys, first, places = np.unique(tokens.keys[new], True, True)
            pairs = zip(keys.tolist(), new[first].tolist(), strict=True)
            ids[new] = np.array([self._resolve(key, tokens, at) for key, at in pairs], int)[places]
        return ids

    def _resolve(self, key: int, tokens: Tokens, token: int) -> int:
        if (found := self._resolved.get(key)) is None:
            if len(self._resolved) >= CACHE_WORDS:
                self._resolved.clear()
            word = self.rules.word(tokens.spell(token))
            found = self._resolved[key] = self._word_ids.get(word, self.size - 1)
        return found

    def to_json(self) -> dict[str, Any]:
        return {
            "type": "words",
            "rules": asdict(self.rules),
            "words": " ".join(self.words),
            "forms": " ".join(self.forms),
            "form_ids": pack(self.form_ids, "<i4"),
            "characters": self.characters.to_json(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        windows = stored["rules"]["windows"]
        return cls(
            Characters.from_json(stored["characters"]),
            Rules(**stored["rules"] | {"windows": windows and Windows(**windows)}),
            unpack_words(stored["words"]),
            unpack_words(stored["forms"]),
            unpack(stored["form_ids"], "<i4"),
        )


def _any_between(flags: Array, bounds: Array) -> Array:
    return np.diff(offsets_of(flags)[bounds]) > 0


def _clip(
    ids: Array, bounds: Array, limit: int, keep_end: bool, pad: bool
) -> tuple[Array, Array, Array]:
    """Leave out dropped words, and keep at most `limit` of the others in each text."""
    kept = np.empty(len(ids) + len(bounds), np.int32)
    offsets, cut = np.zeros(len(bounds), np.int64), np.zeros(len(bounds) - 1, bool)
    _write_clipped(ids, bounds, limit, keep_end, pad, kept, offsets, cut)
    return kept[: offsets[-1]], offsets, cut


@kernel
def _write_clipped(
    ids: Array,
    bounds: Array,
    limit: int,
    keep_end: bool,
    pad: bool,
    kept: Array,
    offsets: Array,
    cut: Array,
) -> None:
    for row in range(len(cut)):
        start = used = offsets[row]
        for at in range(bounds[row], bounds[row + 1]):
            kept[np.uintp(used)] = ids[np.uintp(at)]
            used += ids[np.uintp(at)] != DROPPED
        cut[row] = used - start > limit
        if cut[row] and keep_end:
            for at in range(limit):
                kept[start + at] = kept[used - limit + at]
        if pad and used == start:
            kept[used] = 0
            used += 1
        offsets[row + 1] = min(used, start + limit)
