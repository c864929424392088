"""Finds the known category that another spelling of it stands for."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from mlcore.records.model import InputProfile
from mlcore.storage import Location

LINE_ESCAPES = (("%", "%25"), ("\n", "%0A"), ("\r", "%0D"))
"""A vocabulary file has one entry on each line."""
FULL_STOPS = ".。"
FINAL_STOP = (f"(.)[{FULL_STOPS}]$", r"\1")
"""A pattern and its replacement, which Python and TensorFlow read alike."""
# As programs, databases and spreadsheets in some widely used languages write true and false.
_BOOLEANS = [
    *(("true", "false"), ("1", "0"), ("yes", "no"), ("y", "n"), ("t", "f"), ("on", "off")),
    *(("wahr", "falsch"), ("vrai", "faux"), ("verdadero", "falso"), ("verdadeiro", "falso"), ("vero", "falso")),
    *(("waar", "onwaar"), ("prawda", "fałsz"), ("истина", "ложь")),
    *(("ja", "nein"), ("oui", "non"), ("sí", "no"), ("sim", "não"), ("да", "нет"), ("是", "否"), ("はい", "いいえ")),
]
# What word processors and phones put in the place of these, as one types.
_TYPESET = {"'": "\u2018\u2019\u02bc", '"': "\u201c\u201d\u201e", "-": "\u2010\u2011\u2013\u2014", " ": "\u00a0\u202f"}
# No later character has a case or a width.
_LAST_FOLDED = 0x1E943


class KnownValues:
    """The values of a category that a model knows. Spellings of one value share a key."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = dict.fromkeys(filter(None, values))
        groups = defaultdict(list)
        for value in self.values:
            groups[key_of(value)].append(value)
        self.by_key = {key: group[0] for key, group in (_other_booleans(groups) | groups).items() if len(group) == 1}
        """Only the keys that exactly one known value has."""

    def __contains__(self, value: str) -> bool:
        """In any spelling."""
        return value in self.values or key_of(value) in self.by_key


def known_values(profile: InputProfile | None, assets: Location) -> list[str]:
    """The most frequent first. `assets` is the folder of a transform graph or a SavedModel that has this name."""
    if profile is None or not profile.vocabulary:
        return profile.known if profile else []
    entries = (assets / profile.vocabulary).read_bytes().decode().split("\n")
    values = [entry.removeprefix(profile.prefix) for entry in entries if entry.startswith(profile.prefix)]
    for character, escape in reversed(LINE_ESCAPES):
        values = [value.replace(escape, character) for value in values]
    return list(filter(None, values))


def key_of(value: str) -> str:
    """The value in one case and width, with plain punctuation, accents apart from letters, and no final full stop."""
    return re.sub(*FINAL_STOP, value.translate(folded_characters()))


@functools.cache
def folded_characters() -> dict[int, str]:
    """What each character becomes in a key, unless it stays as it is."""
    folded = {}
    for point in range(_LAST_FOLDED + 1):
        character = chr(point)
        if unicodedata.decomposition(character).startswith(("<wide>", "<narrow>")):
            character = unicodedata.normalize("NFKC", character)
        folded[point] = unicodedata.normalize("NFD", character.casefold())
    # Turkish pairs its dotted and dotless i in another way than all other languages do.
    folded |= dict.fromkeys(map(ord, "İı"), "i")
    folded |= {ord(each): plain for plain, typeset in _TYPESET.items() for each in typeset}
    return {point: text for point, text in folded.items() if text != chr(point)}


def _other_booleans(groups: dict[str, list[str]]) -> dict[str, list[str]]:
    """Every spelling of true and of false, with the known values that mean the same.

    A lone F beside M, or NO among countries, is no boolean. A column has to know a pair, or nothing else.
    """
    pairs = [(key_of(true), key_of(false)) for true, false in _BOOLEANS]
    sides = [{pair[side] for pair in pairs} for side in (0, 1)]
    knows_pair = any(true in groups and false in groups for true, false in pairs)
    if not (knows_pair or any(groups.keys() <= side for side in sides)):
        return {}
    meant = [[value for key in side & groups.keys() for value in groups[key]] for side in sides]
    return {key: values for side, values in zip(sides, meant, strict=True) for key in sorted(side)}
