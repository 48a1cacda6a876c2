"""Take what looks like a secret out of the texts that a vocabulary is counted from.

A model file holds words as text and word n-grams as hashes, and a hash of a few digits is easy to
reverse. Every table in a tokenizer is counted from redacted texts, so one rule covers them all.
The patterns are RE2's, which Arrow runs in linear time and without the GIL.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scorer.compute.arrays import Array, codes_of, to_arrow
from scorer.labelled.copies import NUMBERS, PUNCTUATION, copy_hashes, numbered

MIN_TEXTS = 50  # A value that occurs in this many different texts is not treated as a secret.
MIN_DIGITS = 6
# With this many digits or characters, a secret is more likely a phone number or a key than a code.
PERSONAL_DIGITS, PERSONAL_LENGTH = 9, 16
ACCOUNT_DIGITS = 14  # A number this long may be a card or an account, and is always removed.
MIN_MIX = 8  # This many letters and digits in a row, with some of each, look like a key.
MIN_GROUPED_MIX = 12  # So do this many characters in groups, if they alternate often.

# A candidate is an e-mail address, or a number together with the letters and further groups of
# digits that are attached to it. Only letters that have a case attach, because Chinese, for one,
# has no space between a number and the sentence around it.
_DIGIT = r"[\pN零一二三四五六七八九]"
_ATTACHED = r"[\p{Lu}\p{Ll}\pM\p{Cf}_+-]"
_GAP = r"[\s\p{Zs}\p{Pd}.,:/()'\x{b7}\x{2019}\x{2212}\x{ff0e}]{1,3}"
_NAME = r"[\pL\pM\pN\p{Cf}_%+'-]"
_ADDRESS = rf"(?:{_NAME}|\.)+[@\x{{ff20}}]{_NAME}+(?:\.{_NAME}+)*"
CANDIDATE = rf"{_ADDRESS}|{_ATTACHED}*{_DIGIT}(?:{_ATTACHED}|(?:{_GAP})?{_DIGIT})*"

# These patterns are matched against normalized candidates.
_LETTER = r"[a-z\x{80}-\x{10ffff}]"
_EITHER = r"[0-9a-z\x{80}-\x{10ffff}]"
_SWITCH = rf"(?:{_LETTER}[0-9]|[0-9]{_LETTER})"
LONG_MIX = "|".join(
    rf"{_EITHER}{{{before}}}{_SWITCH}{_EITHER}{{{MIN_MIX - 2 - before}}}"
    for before in range(MIN_MIX - 1)
)
ALTERNATING = rf"(?:{_LETTER}[_+-]?[0-9]\S*){{2}}|(?:[0-9][_+-]?{_LETTER}\S*){{2}}"

MARKER = "\0"  # The tokenizer reads this as a space, so a text loses nothing by not having it.


def redacted(texts: pa.Array) -> pa.Array:
    """Replace each secret with a space, unless at least MIN_TEXTS different texts have it.

    Pass one column at a time. If columns were joined first, a text that is paired with many others
    would count as many different texts, and its secrets would stay.
    """
    strings = texts.cast(pa.large_binary()).fill_null(b"").view(pa.large_string())
    strings = pc.replace_substring(strings, MARKER, " ")
    marked = pc.replace_substring_regex(strings, CANDIDATE, rf"{MARKER}\0{MARKER}")
    segments = pc.split_pattern(marked, MARKER)

    # In each text, the segments at odd positions are the candidates.
    flat = segments.flatten()
    rows = segments.value_parent_indices().to_numpy()
    positions = np.arange(len(flat)) - segments.offsets.to_numpy()[rows]
    places = np.flatnonzero(positions % 2)
    places = places[_looks_secret(_normalized(flat.take(places)))]
    if not len(places):
        return texts

    replacements = _harmless_remains(flat.take(places), _owners(strings, rows[places]))
    is_secret = np.zeros(len(flat), bool)
    is_secret[places] = True
    flat = pc.replace_with_mask(flat, pa.array(is_secret), replacements)
    return pc.binary_join(pa.ListArray.from_arrays(segments.offsets, flat), _text(""))


def _owners(texts: pa.Array, rows: Array) -> Array:
    """Give the text of each of some rows two ids, in the shape [rows, 2].

    Copies of a text share the first id. Texts that differ only in their numbers also share the
    second, such as one message that is sent again and again with another date or reference.
    """
    used, rows = np.unique(rows, return_inverse=True)
    texts = texts.take(used)
    ignored = PUNCTUATION, PUNCTUATION + NUMBERS
    numbers = [numbered(copy_hashes([texts], kinds, ordered=True)) for kinds in ignored]
    owners: Array = np.stack(numbers, axis=1)[rows]
    return owners


def _normalized(candidates: pa.Array) -> pa.Array:
    """Remove the differences of case, width and accent, which the tokenizer also ignores."""
    folded = pc.utf8_lower(pc.utf8_normalize(candidates, "NFKD"))
    return pc.replace_substring_regex(folded, r"[\pM\p{Cf}]", "")


def _looks_secret(candidates: pa.Array) -> Array:
    is_long = pc.utf8_length(candidates).to_numpy() >= MIN_GROUPED_MIX
    is_mix = _matches(candidates, LONG_MIX) | (is_long & _matches(candidates, ALTERNATING))
    found: Array = _matches(candidates, "@") | (_digits(candidates) >= MIN_DIGITS) | is_mix
    return found


def _harmless_remains(secrets: pa.Array, owners: Array) -> pa.Array:
    """Return what may stay of each secret. `owners` identifies the text that each one is in.

    An address keeps its name or its domain if that is common. In a run of digit groups, a long and
    common group stays, such as an error code beside a date. Short groups never do, since together
    they could spell out the secret.
    """
    normalized = _normalized(secrets)
    is_address = pc.match_substring(normalized, "@")
    groups = pc.replace_substring_regex(normalized, r"[^\pL\pN]+", "@")
    split = pc.split_pattern(pc.if_else(is_address, normalized, groups), "@")
    parts, parents = split.flatten(), split.value_parent_indices().to_numpy()
    stands_alone = _flags(is_address)[parents] | _looks_secret(parts)
    stays = stands_alone & _is_common(parts, owners[parents], _flags(is_address)[parents])
    kept = pa.ListArray.from_arrays(split.offsets, pc.if_else(stays, parts, _text(" ")))
    remains = pc.binary_join(kept, pc.if_else(is_address, _text("@"), _text(" ")))
    return pc.if_else(_is_common(normalized, owners, _flags(is_address)), secrets, remains)


def _is_common(values: pa.Array, owners: Array, is_address: Array) -> Array:
    """Say of each value whether so many different texts have it that it may stay."""
    digits = _digits(values)
    is_long = pc.utf8_length(values).to_numpy() >= PERSONAL_LENGTH
    is_personal = is_address | is_long | (digits >= PERSONAL_DIGITS)
    codes = codes_of(values.dictionary_encode())
    texts = np.where(
        is_personal, _count_owners(codes, owners[:, 1]), _count_owners(codes, owners[:, 0])
    )
    common: Array = (texts >= MIN_TEXTS) & (digits < ACCOUNT_DIGITS)
    return common


def _count_owners(codes: Array, owners: Array) -> Array:
    """Return, for each item, how many different owners the items with its code have."""
    span = owners.max() + 1
    pairs = pc.unique(to_arrow(codes * span + owners)).to_numpy()
    counts: Array = np.bincount(pairs // span)[codes]
    return counts


def _digits(values: pa.Array) -> Array:
    counts: Array = pc.count_substring_regex(values, _DIGIT).to_numpy()
    return counts


def _matches(values: pa.Array, pattern: str) -> Array:
    return _flags(pc.match_substring_regex(values, pattern))


def _flags(booleans: pa.Array) -> Array:
    flags: Array = booleans.to_numpy(zero_copy_only=False)
    return flags


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value, pa.large_string())
