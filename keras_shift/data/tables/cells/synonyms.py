"""The ways in which files spell a two-valued column: TRUE is 1, and yes is Y."""

from collections.abc import Iterable

# In each family, the first words of all pairs mean the same, and so do the second.
FLAGS = (
    ("0", "1"),
    ("false", "true"),
    ("f", "t"),
    ("no", "yes"),
    ("n", "y"),
    ("falsch", "wahr"),
    ("nein", "ja"),
    ("nee", "ja"),
    ("faux", "vrai"),
    ("non", "oui"),
    ("falso", "verdadero"),
    ("falso", "vero"),
    ("no", "sí"),
    ("no", "si"),
    ("no", "sì"),
    ("não", "sim"),
)
FAMILIES = (
    FLAGS,
    (("negative", "positive"), ("neg", "pos")),
    (("female", "male"), ("f", "m"), ("woman", "man")),
)


def sides(family: Iterable[tuple[str, str]]) -> dict[str, int]:
    """Each of a family's words, with 0 if it is the first of its pair, or else 1."""
    return {word: side for pair in family for side, word in enumerate(pair)}


def synonyms(words: Iterable[str]) -> dict[str, int]:
    """The `sides` of the family that a column with these folded values is written in, if any.

    N is no "no" among N, S, E and W, and 1 is no "yes" among 0, 1 and 2. A word such as "unknown"
    may stand beside the two.
    """
    words = set(words)
    fitting = [each for each in map(sides, FAMILIES) if _fits(words, each)]
    return fitting[0] if len(fitting) == 1 else {}


def is_pair(words: Iterable[str]) -> bool:
    """Whether these folded values are just the two sides of a family, such as no and yes."""
    words = set(words)
    known = synonyms(words)
    return len(words) == 2 and {known.get(word) for word in words} == {0, 1}


def _fits(words: set[str], side_of: dict[str, int]) -> bool:
    others = words - set(side_of)
    if not others:
        letters = [side_of[word] for word in words if len(word) == 1]
        return len(letters) != 3  # as in T, F and N, where N is a third answer
    are_words = all(len(word) > 1 and any(map(str.isalpha, word)) for word in others)
    return are_words and len({side_of[word] for word in words - others}) == 2
