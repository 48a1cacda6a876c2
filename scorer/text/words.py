"""A text as a sequence of word ids, for neural models."""

from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, from_strings, to_arrow
from scorer.compute.kernels import kernel
from scorer.compute.packing import pack, unpack, unpack_words
from scorer.compute.stored import Count, read_record
from scorer.errors import require
from scorer.text.characters import Characters
from scorer.text.encoded import Encoded
from scorer.text.excerpts import excerpts, without_long
from scorer.text.index import Index
from scorer.text.nltk_modules import nltk_module
from scorer.text.sentences import Windows
from scorer.text.tokens import Tokens, split
from scorer.text.urls import without_urls

DROPPED = 0
CACHE_WORDS = 2**18
MAX_STEMMED = 40  # A word of more characters is not stemmed.


@cache
def _stemmer() -> Any:
    return nltk_module("nltk.stem.porter").PorterStemmer()


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How a text becomes words."""

    remove_urls: bool
    deleted: str  # These characters are taken out before the text is split: isn't becomes isnt.
    dropped: str  # A token that is just one of these characters is left out.
    letters_only: bool
    stem: bool
    keep_unknown: bool
    keep_end: bool  # A long text loses its start, and not its end.
    distinct: bool  # A word counts once.
    windows: Windows | None
    excerpt: Count = 0  # If not 0, only this many bytes are read, from the two ends of a text.
    skip_above: Count = 0  # If not 0, a text of more bytes than this is read as if it were blank.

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
        """Return each sentence's tokens, each text's first sentence, and which texts were cut."""
        if self.excerpt:
            texts = excerpts(texts, self.excerpt)
        if self.remove_urls:
            texts = without_urls(texts)
        bounds, cut = np.arange(len(texts) + 1), np.zeros(len(texts), bool)
        if self.windows:
            texts, bounds, cut = self.windows.sentences(texts)
        return split(texts, characters, self.deleted, self.keep_end), bounds, cut


@dataclass(frozen=True, eq=False)
class WordEncoder:
    """Ids count from 1 through `words`. The one after them stands for every unknown word."""

    characters: Characters
    rules: Rules
    words: list[str]
    forms: list[str]  # The tokens whose ids are stored, such as every known form of a stem.
    form_ids: Array
    _resolved: dict[int, int] = field(default_factory=dict, init=False, repr=False)
    slice_bytes: ClassVar[int] = 2**19

    @property
    def size(self) -> int:
        return len(self.words) + 2

    @cached_property
    def _index(self) -> tuple[Index, Array]:
        keys = split(from_strings(self.forms), self.characters).keys
        require(len(keys) <= len(self.forms), "an entry of forms is more than one token")
        return Index(keys), np.append(self.size - 1, self.form_ids).astype(np.int32)

    @cached_property
    def _word_ids(self) -> dict[str | None, int]:
        return {None: DROPPED} | {word: at for at, word in enumerate(self.words, 1)}

    def encode(self, texts: pa.Array, max_length: int) -> Encoded:
        """A text with no words gets one padding id, so that no sequence is empty."""
        rules = self.rules
        if rules.skip_above:
            texts = without_long(texts, rules.skip_above)
        tokens, bounds, cut = rules.tokens(texts, self.characters)
        found, rows = self._ids(tokens), len(texts)
        ids, counts = np.empty(len(found) + rows + 1, np.int32), np.zeros((3, rows + 1), np.int64)
        seen = np.zeros(self.size if rules.distinct else 0, np.int32)
        blank = np.empty(rows, np.bool_)
        window = rules.windows.length if rules.windows else len(found)
        settings = self.size - 1, rules.keep_unknown, window, max_length, rules.keep_end
        any_blank = _select(
            found, tokens.offsets, tokens.cut, bounds, *settings, seen, ids, counts, blank, cut
        )
        if any_blank:  # A text is not blank if only the rules, such as for links, emptied it.
            emptied = texts.take(to_arrow(blank.nonzero()[0]))
            blank[blank] = split(emptied, self.characters, keep_end=rules.keep_end).blank
        offsets, words, unknown = counts[0], counts[1, :-1], counts[2, :-1]
        unreadable = np.zeros(rows, bool)
        return Encoded(ids[: offsets[-1]], offsets, blank, cut, words, unknown, unreadable)

    def _ids(self, tokens: Tokens) -> Array:
        index, form_ids = self._index
        forms = index.find(tokens.keys)
        ids: Array = form_ids.take(forms)
        if self.rules.stem or self.rules.letters_only:
            new = (forms == 0).nonzero()[0]
            keys, first, places = np.unique(
                tokens.keys[new], return_index=True, return_inverse=True
            )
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
        encoder = read_record(
            cls,
            stored,
            characters=Characters.from_json,
            words=unpack_words,
            forms=unpack_words,
            form_ids=lambda text: unpack(text, "<i4", len(stored["forms"])),
        )
        form_ids = encoder.form_ids
        require(len(form_ids) == len(encoder.forms), "form_ids does not match forms")
        in_range = (form_ids >= 0) & (form_ids < encoder.size)
        require(in_range.all(), "form_ids has an id outside the vocabulary")
        return encoder


@kernel
def _select(
    found: Array,
    sentences: Array,
    sentence_cut: Array,
    bounds: Array,
    unknown: int,
    keep_unknown: bool,
    window: int,
    max_length: int,
    keep_end: bool,
    seen: Array,
    ids: Array,
    counts: Array,
    blank: Array,
    cut: Array,
) -> bool:
    """Keep the ids that the model reads, and say whether any text has no token.

    `counts` gets the offsets, words and unknown words of `Encoded`. `seen` is empty, unless a word
    counts once.
    """
    any_blank = False
    for row in range(len(cut)):
        start = used = counts[0, row]
        words = unknown_words = 0
        for sentence in range(bounds[row], bounds[row + 1]):
            first = used
            for at in range(sentences[sentence], sentences[sentence + 1]):
                ids[np.uintp(used)] = entry = found[np.uintp(at)]
                words += entry != DROPPED
                unknown_words += entry == unknown
                used += (entry != DROPPED) & (keep_unknown | (entry != unknown))
            cut[row] |= sentence_cut[sentence] or used > first + window
            used = min(used, first + window)
        if len(seen):
            stop, used = used, start
            for at in range(start, stop):
                ids[np.uintp(used)] = entry = ids[np.uintp(at)]
                used += seen[np.uintp(entry)] <= row
                seen[np.uintp(entry)] = row + 1
        if used > start + max_length:
            if keep_end:
                for at in range(max_length):
                    ids[start + at] = ids[used - max_length + at]
            used, cut[row] = start + max_length, True
        ids[used] = 0  # This padding id stays if the text has no other.
        counts[0, row + 1] = max(used, start + 1)
        counts[1, row] = words
        counts[2, row] = unknown_words
        blank[row] = sentences[bounds[row]] == sentences[bounds[row + 1]]
        any_blank |= blank[row]
    return any_blank
