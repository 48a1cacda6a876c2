"""How much each word of the built-in model's vocabulary says that a text is English.

A word's evidence is the log of a ratio: how often it occurs in the training texts, against how
often it occurs in the other language that uses it most, or else by chance for its length.
"""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sentiment_phrases import signs_alone

from scorer.text.language import Language
from scorer.text.ngrams import NgramEncoder
from scorer.text.tokens import split
from scorer.train.data.lexicon import is_pictograph

STEPS = 8  # The table holds eighths of a natural logarithm.
CHANCE = {1: 5e-3, 2: 1e-3, 3: 5e-5, 4: 3e-6, 5: 3e-7, 6: 1e-7}  # By length; the last is for more.
WEAKEST, STRONGEST = -3.0, 4.0
UNKNOWN, NUMBER, EMOJI = -3.0, -0.5, 1.0
FIRST_EMOJI = 0x2600  # The symbols before it are signs such as © and the parts of boxes.
FOREIGN_PRIOR = 0.02  # A text is this many times as likely to be in any one other language.
# Other languages quote English names and titles, so their first few uses of a word are not counted.
BORROWED_USES = 5
# These share most of their words with English.
ENGLISH_BASED = ("eng_Latn", "tpi_Latn")

# These occur in dates and links, so they say nothing either way.
NEUTRAL = (
    "january february march april may june july august september october november december "
    "jan feb mar apr jun jul aug sep sept oct nov dec am pm gmt utc est "
    "monday tuesday wednesday thursday friday saturday sunday mon tue wed thu fri sat sun"
)
# These are short and rare, or common elsewhere, but each can be a whole English review.
INTERJECTIONS = "ok meh yum ugh wow eh fab lol wtf yay boo yuck ew nah yep bad fun sad top"


def english(encoder: NgramEncoder, texts: pd.Series, folder: Path) -> Language:
    """Weigh the encoder's words by their uses in English `texts`, and in other languages."""
    uses = _uses(encoder, texts)
    foreign = pd.read_parquet(folder / "languages" / "train.parquet")
    foreign = foreign[~foreign.label.isin(ENGLISH_BASED)]
    foreign_shares = np.zeros(len(uses))
    for _, of_language in foreign.groupby("label").text:
        found = _uses(encoder, of_language)
        foreign_shares = np.maximum(foreign_shares, (found - BORROWED_USES) / found.sum())
    evidence = map(_evidence, encoder.words, uses[1:] / uses.sum(), foreign_shares[1:])
    table = np.rint(STEPS * np.array([UNKNOWN, *evidence])).astype(np.int8)
    return Language(table, signs_alone())


def _uses(encoder: NgramEncoder, texts: pd.Series) -> np.ndarray:
    """Count the unknown tokens, and then each word's uses."""
    tokens = split(pa.array(texts.tolist()), encoder.characters)
    return np.bincount(encoder.index.find(tokens.keys), minlength=1 + len(encoder.words))


def _evidence(word: str, share: float, foreign_share: float) -> float:
    if any(character.isdecimal() for character in word):
        return NUMBER
    if is_pictograph(word) and ord(word[0]) >= FIRST_EMOJI:
        return EMOJI
    if word in NEUTRAL.split() or not any(character.isalpha() for character in word):
        return 0
    if word in INTERJECTIONS.split():
        return 1
    if not word.isascii():
        return 0 if not foreign_share else WEAKEST  # English borrows a few words with accents.
    chance = CHANCE[min(len(word), max(CHANCE))]
    ratio = share / max(chance, FOREIGN_PRIOR * foreign_share)
    return min(max(math.log(ratio), WEAKEST), STRONGEST) if ratio else WEAKEST
