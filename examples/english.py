"""How much each word of the built-in model's vocabulary says that a text is English.

A word's evidence is the log of a ratio: how often it occurs in the training texts, against how
often a string of its length turns up by chance in another language.
"""

import math

import numpy as np
import pyarrow as pa

from scorer.text.language import Language
from scorer.text.ngrams import NgramEncoder
from scorer.text.tokens import split

STEPS = 8  # The table holds eighths of a natural logarithm.
CHANCE = {1: 5e-3, 2: 1e-3, 3: 5e-5, 4: 3e-6, 5: 3e-7, 6: 1e-7}  # By length; the last is for more.
WEAKEST, STRONGEST = -3.0, 4.0
UNKNOWN, NUMBER = -3.0, -0.5

# These occur in dates and links, so they say nothing either way.
NEUTRAL = (
    "january february march april may june july august september october november december "
    "jan feb mar apr jun jul aug sep sept oct nov dec am pm gmt utc est "
    "monday tuesday wednesday thursday friday saturday sunday mon tue wed thu fri sat sun"
)
# These are short and rare in film reviews, but each can be a whole English review.
VERDICTS = "ok meh yum ugh wow eh fab lol wtf yay boo yuck ew nah yep"


def english(encoder: NgramEncoder, texts: pa.Array, weights: np.ndarray) -> Language:
    """Weigh the encoder's words by their uses in the texts, each of which has a weight."""
    tokens = split(texts, encoder.characters)
    token_weights = np.repeat(weights, np.diff(tokens.offsets))
    uses = np.bincount(encoder.index.find(tokens.keys), token_weights, encoder.size)
    shares = uses[1:] / uses.sum()
    evidence = [_evidence(word, share) for word, share in zip(encoder.words, shares, strict=False)]
    return Language(np.rint(STEPS * np.array([UNKNOWN, *evidence])).astype(np.int8))


def _evidence(word: str, share: float) -> float:
    if any(character.isdecimal() for character in word):
        return NUMBER
    if word in NEUTRAL.split() or not any(character.isalpha() for character in word):
        return 0
    if word in VERDICTS.split():
        return 1
    if not word.isascii():
        return 0  # English borrows a few words with their accents.
    ratio = share / CHANCE[min(len(word), max(CHANCE))]
    return min(max(math.log(ratio), WEAKEST), STRONGEST) if ratio else WEAKEST
