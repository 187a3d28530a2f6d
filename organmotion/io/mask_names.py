"""Segments' names from the file names of masks, without the parts that could name the patient.

No rule can tell a surname from any other word. So what is kept is only what is known to describe a structure.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from organmotion.io.anatomical_words import TARGETS, WORDS
from organmotion.io.notes import Warn

_LETTER = r"(?:[^\W\d_]|\ufffd)"
_PART = re.compile(rf"\d+|{_LETTER}(?:(?!(?<=[a-z])[A-Z]){_LETTER})*")  # a number or a word; SpinalCord is two
# In the letters of `_kind`: known words, each with any side, level, number or dose, as in vertebrae_T12 or PTV_5040.
_STRUCTURE = re.compile(r"^[sl]?nn?$|(?:^s)?(?:(?:td|[tw])[sl]?n?[sl]?)+")


def stem_of(mask: Path) -> str:
    return Path(mask.name.removesuffix(".gz")).stem.removesuffix(".seg")


def mask_names(masks: Sequence[Path], warn: Warn) -> list[str]:
    """A segment name for each mask of a folder. One that may have lost meaning ends in the mask's number, from 1."""
    stems = [stem_of(mask).encode(errors="surrogateescape").decode(errors="replace") for mask in masks]
    uses = Counter(word.casefold() for text in (*stems, str(masks[0].resolve().parent)) for word in _PART.findall(text))
    found = [_structures_in(stem) for stem in stems]
    everywhere = set.intersection(*({stem[part] for part in parts} for stem, parts in zip(stems, found, strict=True)))
    names, rests = [], []
    for stem, parts in zip(stems, found, strict=True):
        # A patient called Small or Colon is in every file's name, and the structure in one.
        own = [part for part in parts if stem[part] not in everywhere] or parts
        kept = max(reversed(own), key=lambda part: len(_PART.findall(stem[part])), default=slice(0, 0))
        words = _PART.findall(stem)
        # One word that is nowhere else is taken for a structure's name in another language.
        is_foreign = len(stems) > 1 and len(words) == 1 and _kind(words[0]) == "x" and uses[words[0].casefold()] == 1
        if is_foreign or words == _PART.findall(stem[kept]):
            kept = slice(0, len(stem))
        names.append(stem[kept])
        rests.append((stem[: kept.start], stem[kept.stop :]))
    unsure = [not name or (any(rest) and len(set(rests)) > 1) for name, rest in zip(names, rests, strict=True)]
    names = [f"{name or 'mask'} ({n})" if unsure[n - 1] else name for n, name in enumerate(names, start=1)]
    if any(unsure):
        warn(
            "A mask's name keeps only the anatomical words of its file's, since others could name the patient. So "
            f"these are numbered in the order of the files: {', '.join(compress(names, unsure))}. Use such words, or "
            "give a .seg.nrrd."
        )
    return names


def _structures_in(stem: str) -> list[slice]:
    parts = list(_PART.finditer(stem))
    runs = _STRUCTURE.finditer("".join(_kind(part[0]) for part in parts))
    return [slice(parts[run.start()].start(), parts[run.end() - 1].end()) for run in runs]


def _kind(part: str) -> str:
    """Target, other known word, side, other letter, number, dose, identifier, or x for an unknown word."""
    word = part.casefold()
    if word.isdecimal():
        return "n" if len(word) <= 2 else "d" if len(word) <= 4 else "i"
    if len(word) == 1 and word.isascii():
        return "s" if word in "lr" else "l"
    return "t" if word in TARGETS else "w" if word in WORDS or word.removesuffix("s") in WORDS else "x"
