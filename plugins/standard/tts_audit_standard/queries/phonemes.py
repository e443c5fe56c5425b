"""A distance between CMUdict's phonemes: a weighted count of their differing features."""

from functools import cache

# Place of articulation (lips to glottis), manner, voicing.
CONSONANTS = {
    "P": (0, "stop", 0),
    "B": (0, "stop", 1),
    "M": (0, "nasal", 1),
    "W": (0, "glide", 1),
    "F": (1, "fricative", 0),
    "V": (1, "fricative", 1),
    "TH": (2, "fricative", 0),
    "DH": (2, "fricative", 1),
    "T": (3, "stop", 0),
    "D": (3, "stop", 1),
    "S": (3, "fricative", 0),
    "Z": (3, "fricative", 1),
    "N": (3, "nasal", 1),
    "L": (3, "liquid", 1),
    "R": (4, "liquid", 1),
    "SH": (4, "fricative", 0),
    "ZH": (4, "fricative", 1),
    "CH": (4, "affricate", 0),
    "JH": (4, "affricate", 1),
    "Y": (5, "glide", 1),
    "K": (6, "stop", 0),
    "G": (6, "stop", 1),
    "NG": (6, "nasal", 1),
    "HH": (7, "fricative", 0),
}
# Height (close to open), backness, rounding, and length or offglide.
VOWELS = {
    "IY": (0, 0, 0, "long"),
    "IH": (1, 0, 0, "short"),
    "EY": (2, 0, 0, "front"),
    "EH": (2, 0, 0, "short"),
    "AE": (3, 0, 0, "short"),
    "AH": (2, 1, 0, "short"),
    "ER": (2, 1, 0, "r"),
    "AY": (3, 1, 0, "front"),
    "AW": (3, 1, 0, "back"),
    "UW": (0, 2, 1, "long"),
    "UH": (1, 2, 1, "short"),
    "OW": (2, 2, 1, "back"),
    "OY": (2, 2, 1, "front"),
    "AO": (2, 2, 1, "long"),
    "AA": (3, 2, 0, "long"),
}
PHONEMES = (*CONSONANTS, *VOWELS)

GAP_COST = 100
"""The cost of inserting or deleting a phoneme, and the maximum cost of a substitution."""


@cache
def compute_phoneme_distance(first: str, second: str) -> int:
    """Return the cost of substituting the phoneme `second` for `first`, from 0 to `GAP_COST`."""
    if first in CONSONANTS and second in CONSONANTS:
        place, manner, voicing = CONSONANTS[first]
        other_place, other_manner, other_voicing = CONSONANTS[second]
        place_cost = 0 if place == other_place else min(20 + 5 * abs(place - other_place), 40)
        return place_cost + 40 * (manner != other_manner) + 20 * (voicing != other_voicing)
    if first in VOWELS and second in VOWELS:
        height, backness, rounding, offglide = VOWELS[first]
        other_height, other_backness, other_rounding, other_offglide = VOWELS[second]
        position_cost = 10 * abs(height - other_height) + 15 * abs(backness - other_backness)
        return position_cost + 15 * (rounding != other_rounding) + 25 * (offglide != other_offglide)
    return GAP_COST
