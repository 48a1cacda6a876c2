"""Generate short training phrases with negation, emoji, emoticons and ratings.

Reviews have too few of these for a model to learn them. A row is a text and its probability of
being positive. The words are in sentiment_phrases.toml, and the rows are model-labelled.
"""

import math
import random
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from pathlib import Path

Row = tuple[str, float]

LISTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
TARGETS = {"good": 0.98, "bad": 0.02}
# "Not bad" is milder praise than "good", while "not good" is plain blame.
REVERSED_TARGETS = {"good": 0.04, "bad": 0.9}
ROWS_PER_WORD = {"adjectives": 24, "feelings": 30, "verbs": 30, "behaviours": 30, "nouns": 30}
ROWS_PER_REMARK, ROWS_PER_SIGN, CONTRASTS = 8, 16, 3000
EMOJI_POINTS = [*range(0x2600, 0x27C0), 0x2B50, *range(0x1F300, 0x1F700), *range(0x1F900, 0x1FB00)]
MIN_RANKED_USES = 50
USUAL_RANK = 0.25  # Tweets with emoji are mostly cheerful, so a score this high says nothing.
NUMBER_NAMES = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
]


def generate(ranking: list[dict], neutral_texts: list[str], seed: int = 0) -> list[Row]:
    """`ranking` has the rows of the Emoji Sentiment Ranking. `neutral_texts` carry the signs."""
    chance = random.Random(seed)
    phrases = [*_framed_words(chance), *_remarks()]
    rows = [*phrases, *_joined(phrases, chance)]
    plain = _entries(LISTS["plain"])
    rows += [(text, 0.5) for text in plain * ROWS_PER_REMARK]
    rows += [(f"on {_date(chance)} {text}", 0.5) for text in plain * ROWS_PER_REMARK]
    rows = [(_punctuated(text, chance), target) for text, target in rows]

    for sign, target in [*emoji_targets(ranking).items(), *_emoticons(), *ratings()]:
        is_clear = abs(target - 0.5) > 0.3
        for _ in range(ROWS_PER_SIGN if is_clear else ROWS_PER_SIGN // 4):
            carrier = chance.choice(chance.choice([plain, neutral_texts]))
            rows.append((_with_sign(carrier, sign, chance), target))
    return rows


def _entries(text: str) -> list[str]:
    return text.split(", ")


def _framed_words(chance: random.Random) -> Iterator[Row]:
    """Put each word in frames that keep its side, and as often in frames that reverse it."""
    for side in TARGETS:
        for kind, count in ROWS_PER_WORD.items():
            words = _entries(LISTS[side][kind])
            for word in words * count:
                plain_form, _, past = word.partition("/")
                for frames, targets in (("keeping", TARGETS), ("reversing", REVERSED_TARGETS)):
                    frame = chance.choice(_entries(LISTS[frames][kind]))
                    slots = _fillers(chance) | {"past": past, "other": chance.choice(words)}
                    yield frame.format(plain_form, **slots), targets[side]


def _fillers(chance: random.Random) -> dict[str, str]:
    fillers = {name: chance.choice(_entries(text)) for name, text in LISTS["fillers"].items()}
    thing = chance.choice(_entries(LISTS["things"]))
    fillers["thing"] = chance.choice([f"the {thing}", f"their {thing}", thing, "it"])
    fillers["degree"] = chance.choice(_entries(LISTS["degrees"]))
    return fillers


def _remarks() -> Iterator[Row]:
    for side, target in TARGETS.items():
        for remark in _entries(LISTS[side]["remarks"]) * ROWS_PER_REMARK:
            yield remark, target


def _joined(phrases: list[Row], chance: random.Random) -> Iterator[Row]:
    """Join phrases in twos, so that a negation is seen to end with its own clause."""
    plain = _entries(LISTS["plain"])
    for _ in range(CONTRASTS):
        (first, first_target), (second, target) = chance.sample(phrases, 2)
        yield f"{chance.choice(plain)}{chance.choice([',', '.', ' and'])} {first}", first_target
        if (first_target > 0.5) == (target > 0.5):
            yield f"{first}{chance.choice([',', '.', ' and'])} {second}", target
        else:  # What follows "but" counts for more.
            yield f"{first}{chance.choice([', but', ' but'])} {second}", 0.25 + target / 2


def _punctuated(text: str, chance: random.Random) -> str:
    return text + chance.choice(["", "", ".", ".", ".", "!"])


def _date(chance: random.Random) -> str:
    return f"{chance.randint(1, 12)}/{chance.choice([5, 10])}/{chance.randint(2005, 2025)}"


def _with_sign(text: str, sign: str, chance: random.Random) -> str:
    if len(sign) == 1 and not _is_star(sign):
        sign *= chance.choice([1, 1, 1, 2, 3])
    return chance.choice([sign, f"{text} {sign}", f"{text} {sign}", f"{text}. {sign}"])


def _is_star(sign: str) -> bool:
    """Whether a sign is a star, whose meaning changes if it is repeated."""
    return sign in "★☆⭐"


def emoji_targets(ranking: list[dict]) -> dict[str, float]:
    """Judge an emoji by its Unicode name where that is clear, and else by its rank."""
    targets = {
        row["text"]: min(max(0.5 + 0.8 * (row["score"] - USUAL_RANK), 0.1), 0.9)
        for row in ranking
        if row["occurrences"] >= MIN_RANKED_USES
    }
    for side, target in TARGETS.items():  # The bad side is last, so that a broken heart is bad.
        has_side = re.compile(rf"\b({'|'.join(_entries(LISTS[side]['names']))})\b").search
        for emoji in map(chr, EMOJI_POINTS):
            if has_side(unicodedata.name(emoji, "").lower()):
                targets[emoji] = target
    return {emoji: target for emoji, target in targets.items() if not _is_star(emoji)}


def _emoticons() -> Iterator[Row]:
    for side, target in TARGETS.items():
        for emoticon in LISTS[side]["emoticons"].split() * 3:
            yield emoticon, target


def ratings() -> Iterator[Row]:
    """List the ways to write a mark out of 5, 10 or 100."""
    for best in (5, 10):
        for mark in range(best + 1):
            target, name = _rating_target(mark, best), NUMBER_NAMES[mark]
            forms = [f"{mark}/{best}"] * 4 + [f"{mark} out of {best}", f"{mark}/{best} stars"]
            forms += [f"{name} out of {NUMBER_NAMES[best]}", f"I give it a {mark}/{best}"]
            if best == 5:
                stars = "star" if mark == 1 else "stars"
                forms += [f"{mark} {stars}", f"{name} {stars}", "★" * mark + "☆" * (5 - mark)] * 2
            yield from ((form, target) for form in forms)
            if mark < best:
                yield f"{mark}.5/{best}", _rating_target(mark + 0.5, best)
    for mark in (0, 10, 20, 30, 80, 90, 95, 100):
        yield f"{mark}/100", _rating_target(mark, 100)
    yield from [("11/10", 0.98), ("⭐" * 5, 0.98), ("⭐" * 4, 0.9)] * 2


def _rating_target(mark: float, best: int) -> float:
    """The middle of a scale that starts at 1 is neutral."""
    share = (mark - 1) / (best - 1)
    return 1 / (1 + math.exp(-9 * (share - 0.5)))


def signs_alone() -> list[str]:
    """List the emoticons and the ratings that hold no word, which can each be a whole review."""
    texts = {text for text, _ in (*_emoticons(), *ratings())}
    return sorted(text for text in texts if text.isascii() and " " not in text)
