"""Build a model's tokenizer: the words and n-grams that it knows, counted in its training rows.

Every table is counted from a `Corpus`, whose texts have had their secrets taken out.
"""

import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of, to_arrow
from scorer.labelled.splitting import Rows
from scorer.text.characters import current_characters, fold
from scorer.text.columns import distinct, joined
from scorer.text.counting import Counting
from scorer.text.ngrams import NgramEncoder, character_ngram_keys, keep_leading, word_ngram_keys
from scorer.text.overlap import Overlap, distinct_terms, term_keys
from scorer.text.sentences import Windows
from scorer.text.tokenizer import Stream, Tokenizer
from scorer.text.tokens import Tokens, split
from scorer.text.words import DROPPED, Rules, WordEncoder
from scorer.train.data.redaction import redacted
from scorer.train.recipes.recipe import Recipe, of_column

MAX_WEIGHTS = 2**24  # This keeps the file of a linear model with many classes near 16 MB.
# With thousands of labels, that would leave too few ids. SDCA holds few copies of the weights, so
# it can afford WANTED_IDS, as far as MAX_SDCA_WEIGHTS allows.
WANTED_IDS, MAX_SDCA_WEIGHTS = 2**14, 2**26
DOMINANT_SHARE = 2 / 3  # A column with this share of all the text gets no stream of its own.
LEAD_USES = 3  # Each of the `lead_words` counts as this many uses.
# The lead is a text's first `lead` tokens. It gets a stream of its own if the mean text has more
# than `LONG_TEXT * lead` bytes.
LONG_TEXT = 12
MANY_REPEATS = 10  # A model could memorize texts that are each in this many rows.
RARE_ONE_IN = 200  # For the overlap features, a term is rare if at most one text in so many has it.
MAX_OVERLAP_TERMS = 2**17
MAX_FORMS = 2**19  # This limits the different spellings that are stemmed.
RANGE_BITS = 4  # Character n-grams are counted in 2**RANGE_BITS parts, to save memory.
MAX_SPELLED = 200  # A token with more characters is not a word, and could be a whole text.
SAMPLE_BYTES = 36 * 2**20  # Counting in more text than this costs memory and changes little.
MIN_SAMPLE_BYTES, BYTES_PER_ID = 2**23, 128


class WordCounts(NamedTuple):
    tokens: Tokens
    examples: Array  # The position of one token of each distinct word.
    counts: Array


@dataclass(frozen=True)
class Corpus:
    texts: pa.Array  # A sample of the texts, with their secrets taken out.
    repeats: float  # The mean number of rows that each of them stands for.

    @property
    def mean_bytes(self) -> float:
        return float(self.texts.nbytes / len(self.texts))

    @cached_property
    def word_counts(self) -> WordCounts:
        return count_words(split(self.texts, current_characters()))


class Corpora:
    """Makes the corpus of any columns of some rows, once for all the candidate recipes."""

    def __init__(self, rows: Rows, labels: int = 1) -> None:
        """With many `labels` the vocabulary is small, so less text is sampled to count it."""
        self.rows = rows
        enough = BYTES_PER_ID * (MAX_WEIGHTS // labels)
        self.most_bytes = min(SAMPLE_BYTES, max(MIN_SAMPLE_BYTES, enough))
        self.columns = range(len(rows.texts))
        self._made: dict[tuple[tuple[int, ...], bool], Corpus] = {}

    def together(self, columns: Sequence[int]) -> Corpus:
        """Return every row's text, with these columns joined."""
        return self._corpus(tuple(columns), deduplicate=False)

    def separate(self, column: int) -> Corpus:
        """Return one column. Among several, a text that is in many rows is there only once."""
        deduplicate = len(self.columns) > 1 and not self.rows.is_category[column]
        return self._corpus((column,), deduplicate)

    def forget(self) -> None:
        """Free the memory of the corpora that have been made."""
        self._made.clear()
        pa.default_memory_pool().release_unused()

    def _corpus(self, columns: tuple[int, ...], deduplicate: bool) -> Corpus:
        if (columns, deduplicate) not in self._made:
            rows = self.rows
            if deduplicate:
                rows = rows.take(np.unique(codes_of(rows.texts[columns[0]]), return_index=True)[1])
            sample = rows.sample(len(rows), self.most_bytes)
            texts = joined([_redacted_column(sample.texts[column]) for column in columns])
            self._made[columns, deduplicate] = Corpus(texts, len(self.rows) / len(rows))
        return self._made[columns, deduplicate]


def _redacted_column(column: pa.DictionaryArray) -> pa.Array:
    texts, rows = distinct(column)
    return redacted(texts).take(to_arrow(rows))


def count_words(tokens: Tokens) -> WordCounts:
    words: Array = np.from_dlpack(to_arrow(tokens.keys).dictionary_encode().indices)
    counts = np.bincount(words)
    examples = np.empty(len(counts), np.int64)
    examples[words] = np.arange(len(words))
    # Sorting by key, not by first use, keeps a vocabulary from spelling out a training text.
    order = np.argsort(tokens.keys[examples])
    return WordCounts(tokens, examples[order], counts[order])


def build_tokenizer(corpora: Corpora, classes: int, recipe: Recipe) -> Tokenizer:
    if not recipe.family.has_ngrams:
        streams = _word_streams(corpora, recipe)
    elif len(corpora.columns) > 1 and recipe.columns == "separate":
        streams = _separate_streams(corpora, classes, recipe)
    else:
        streams = _shared_streams(corpora, classes, recipe)
    tokenizer = Tokenizer(streams)
    if not (tokenizer.separate_columns and recipe.overlap):
        return tokenizer
    compared = sorted(_shortest_first(corpora)[-2:])
    overlap = build_overlap([corpora.separate(column).texts for column in compared])
    return replace(tokenizer, overlap=overlap, compared=compared)


def _shared_streams(corpora: Corpora, classes: int, recipe: Recipe) -> list[Stream]:
    """Return a stream of all the columns together, and then one for each column's own weights.

    A column that is most of the text needs none, since the shared weights are already its own.
    """
    size = most_ids(recipe, classes, len(corpora.columns))
    order = _shortest_first(corpora)  # A subject then comes before its body, and is the lead.
    max_length = max(of_column(recipe.max_length, column) for column in order)
    streams = [Stream(order, build_ngrams(corpora.together(order), recipe, size), max_length)]
    for column, nbytes in enumerate(corpora.rows.column_bytes):
        if nbytes < DOMINANT_SHARE * corpora.rows.nbytes:
            own_size = max(3, size // (2 * len(order)))
            encoder = build_ngrams(corpora.together([column]), recipe, own_size)
            streams.append(Stream([column], encoder, of_column(recipe.max_length, column)))
    return streams


def _separate_streams(corpora: Corpora, classes: int, recipe: Recipe) -> list[Stream]:
    """Return a stream for each column, and then one for the lead of each long one."""
    size = most_ids(recipe, classes * len(corpora.columns))
    streams, leads = [], []
    for column in corpora.columns:
        corpus = corpora.separate(column)
        settings = _for_repeats(recipe, corpus.repeats)
        max_length = of_column(recipe.max_length, column)
        streams.append(Stream([column], build_ngrams(corpus, settings, size), max_length))
        if recipe.lead and corpus.mean_bytes > LONG_TEXT * recipe.lead:
            encoder = build_ngrams(corpus, settings, size // 4, recipe.lead)
            leads.append(Stream([column], encoder, max_length))
    return streams + leads


def most_ids(recipe: Recipe, weights_per_id: int, shared_columns: int = 1) -> int:
    weights = MAX_WEIGHTS
    if recipe.optimizer == "sdca":
        affordable = MAX_SDCA_WEIGHTS
        if recipe.task == "multilabel":  # Each weight has a label scale beside it.
            affordable //= 2
        if shared_columns > 1:  # The columns' own streams add half as many ids again.
            affordable = affordable * 2 // 3
        weights = max(weights, min(WANTED_IDS * weights_per_id, affordable))
    return max(3, min(recipe.vocabulary_size, weights // weights_per_id))


def _shortest_first(corpora: Corpora) -> list[int]:
    return sorted(corpora.columns, key=corpora.rows.column_bytes.__getitem__)


def _word_streams(corpora: Corpora, recipe: Recipe) -> list[Stream]:
    streams = []
    for column in corpora.columns:
        encoder = build_words(corpora.separate(column).texts, recipe, column)
        streams.append(Stream([column], encoder, of_column(recipe.max_length, column)))
    return streams


def _for_repeats(recipe: Recipe, repeats: float) -> Recipe:
    """If each text is in many rows, leave out rare terms, by which a model could memorize it."""
    if repeats < MANY_REPEATS:
        return recipe
    return replace(recipe, min_count=recipe.min_count * 5, max_piece=1)


def commonest(counts: Array, min_count: int, most: int) -> Array:
    """Return the positions of the largest counts, largest first."""
    enough = np.flatnonzero(counts >= min_count)
    return enough[np.argsort(-counts[enough], kind="stable")[:most]]


def commonest_words(word_counts: WordCounts, min_count: int, most: int) -> list[str]:
    tokens, examples, counts = word_counts
    spelled = map(tokens.spell, examples[commonest(counts, min_count, most)])
    return [word for word in spelled if len(word) <= MAX_SPELLED]


def build_ngrams(corpus: Corpus, recipe: Recipe, size: int, lead: int = 0) -> NgramEncoder:
    """Keep the commonest terms, up to `size`.

    Words take at most half, character n-grams ("pieces" in a model file) a quarter, and word
    n-grams ("phrases") the rest. Without word n-grams, the others share their room.
    """
    tokens, examples, counts = corpus.word_counts
    if lead:
        leading = _leading(tokens, lead)
        keys, uses = np.unique(leading.keys, return_counts=True)
        counts = np.zeros_like(counts)
        counts[tokens.keys[examples].searchsorted(keys)] = uses
        recipe = replace(recipe, max_piece=1)
    has_only_words = recipe.max_phrase == recipe.max_piece == 1
    most_words = size - 1 if has_only_words else size // 2
    words = commonest_words(WordCounts(tokens, examples, counts), recipe.min_count, most_words)

    pieces, piece_counts = _count_pieces(WordCounts(tokens, examples, counts), recipe)
    most_pieces = size // 4 if recipe.max_phrase > 1 else size - 1 - len(words)
    pieces = pieces[commonest(piece_counts, recipe.min_count, most_pieces)]

    phrases, counts = _count_repeats(
        word_ngram_keys(leading if lead else tokens, recipe.max_phrase)[0], recipe.min_count
    )
    phrases = phrases[commonest(counts, recipe.min_count, size - 1 - len(words) - len(pieces))]
    counting = None
    if recipe.count_power:
        counting = Counting.sublinear(recipe.count_power, recipe.lead_words, LEAD_USES)
    return NgramEncoder(
        current_characters(),
        words,
        phrases,
        pieces,
        recipe.max_phrase,
        recipe.max_piece,
        lead,
        counting=counting,
    )


def _count_pieces(word_counts: WordCounts, recipe: Recipe) -> tuple[Array, Array]:
    """Count the character n-grams that have `min_count` uses. Their keys come out sorted."""
    tokens, examples, counts = word_counts
    if recipe.max_piece == 1:
        return np.zeros(0, np.uint64), np.zeros(0)
    keys, offsets = character_ngram_keys(tokens, examples, recipe.max_piece)
    uses = np.repeat(counts.astype(np.int32), np.diff(offsets))
    all_pieces, all_totals = [], []
    # Sorting takes several times the keys' memory, so it is done for one range of keys at a time.
    ranges = np.empty(len(keys), np.uint8)
    np.right_shift(keys, 64 - RANGE_BITS, out=ranges, casting="unsafe")
    for number in range(2**RANGE_BITS):
        inside = np.flatnonzero(ranges == number)
        pieces, places = np.unique(keys[inside], return_inverse=True)
        totals = np.bincount(places, uses[inside])
        all_pieces.append(pieces[totals >= recipe.min_count])
        all_totals.append(totals[totals >= recipe.min_count])
    return np.concatenate(all_pieces), np.concatenate(all_totals)


def _leading(tokens: Tokens, count: int) -> Tokens:
    keys, offsets = tokens.keys.copy(), tokens.offsets.copy()
    keep_leading(keys, offsets, count)
    return tokens._replace(keys=keys[: offsets[-1]], offsets=offsets)


def _count_repeats(keys: Array, min_count: int) -> tuple[Array, Array]:
    """Count the keys that have `min_count` uses. They are sorted in place, to save memory."""
    keys.sort()
    later = keys[min_count - 1 :]
    earlier = keys[: len(later)]
    starts_long_run = earlier == later
    starts_long_run[1:] &= earlier[1:] != earlier[:-1]
    starts = np.flatnonzero(starts_long_run)
    return keys[starts], keys.searchsorted(keys[starts], side="right") - starts


def build_words(texts: pa.Array, recipe: Recipe, column: int) -> WordEncoder:
    """Keep the commonest words. The padding and unknown-word ids count toward the size."""
    rules = _rules(texts, recipe, column)
    tokens, examples, counts = count_words(rules.tokens(texts, current_characters())[0])
    meanings: dict[str, str] = {}
    totals: Counter[str] = Counter()
    for at in commonest(counts, 1, MAX_FORMS):
        form = tokens.spell(examples[at])
        if len(form) <= MAX_SPELLED and (word := rules.word(form)):
            meanings[form] = word
            totals[word] += counts[at]
    ranked = totals.most_common(recipe.vocabulary_size - 2)
    words = [word for word, count in ranked if count >= recipe.min_count]

    ids = {word: at for at, word in enumerate(words, 1)}
    forms = {form: ids[word] for form, word in meanings.items() if word in ids}
    forms |= dict.fromkeys(rules.dropped, DROPPED)
    form_ids = np.array(list(forms.values()), np.int32)
    return WordEncoder(current_characters(), rules, words, list(forms), form_ids)


def _rules(texts: pa.Array, recipe: Recipe, column: int) -> Rules:
    categories = "PS" if recipe.letters_only else "P"
    everything = (c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] in categories)
    marks = sorted({*everything, *string.punctuation} - set(recipe.kept_punctuation))
    punctuation = "".join(mark for mark in marks if fold(mark) == mark)
    sentences = of_column(recipe.sentences, column)
    return Rules(
        remove_urls=recipe.remove_urls,
        deleted=punctuation if recipe.punctuation == "delete" else "",
        dropped=punctuation if recipe.punctuation == "split" or recipe.letters_only else "",
        letters_only=recipe.letters_only,
        stem=recipe.stem,
        keep_unknown=recipe.unknown == "keep",
        keep_end=recipe.truncate == "start",
        distinct=recipe.family.distinct_words,
        windows=Windows.fitted(texts, sentences, recipe.sentence_length) if sentences else None,
    )


def build_overlap(columns: list[pa.Array]) -> Overlap:
    """Weigh each term by its inverse document frequency."""
    texts = pa.concat_arrays([column.cast(pa.large_binary()) for column in columns])
    tokens = split(texts, current_characters())
    kinds = [distinct_terms(keys, tokens.offsets) for keys in term_keys(tokens)]
    keys = np.concatenate([keys for keys, _ in kinds])
    counts = np.concatenate([np.bincount(terms.ids) for _, terms in kinds])
    # Terms in very few texts weigh as much as unknown ones. Otherwise the training texts, whose
    # terms are all known, would look different from any others.
    floor = max(2, len(texts) // RARE_ONE_IN)
    kept = commonest(counts, floor + 1, MAX_OVERLAP_TERMS)
    rarity = np.log((len(texts) + floor) / np.append(floor, counts[kept]))
    return Overlap(current_characters(), keys[kept], rarity.astype(np.float32))
