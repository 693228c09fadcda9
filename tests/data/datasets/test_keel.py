"""The embedded KEEL sets."""

import pytest

from keras_shift.data import keel_names, load

# Rows, features, nominal features, and the size of each class, as KEEL lists them.
EMBEDDED = {
    "appendicitis": (106, 7, 0, 85, 21),
    "australian": (690, 14, 6, 383, 307),
    "banana": (5300, 2, 0, 2924, 2376),
    "bands": (365, 19, 0, 135, 230),
    "breast": (277, 9, 9, 196, 81),
    "bupa": (345, 6, 0, 145, 200),
    "chess": (3196, 36, 36, 1527, 1669),
    "crx": (653, 15, 9, 357, 296),
    "german": (1000, 20, 13, 700, 300),
    "haberman": (306, 3, 0, 225, 81),
    "heart": (270, 13, 0, 150, 120),
    "hepatitis": (80, 19, 0, 13, 67),
    "housevotes": (232, 16, 16, 124, 108),
    "ionosphere": (351, 33, 0, 126, 225),
    "magic": (19020, 10, 0, 12332, 6688),
    "mammographic": (830, 5, 0, 427, 403),
    "monk-2": (432, 6, 0, 204, 228),
    "mushroom": (5644, 22, 22, 3488, 2156),
    "phoneme": (5404, 5, 0, 3818, 1586),
    "pima": (768, 8, 0, 500, 268),
    "ring": (7400, 20, 0, 3664, 3736),
    "saheart": (462, 9, 1, 302, 160),
    "sonar": (208, 60, 0, 111, 97),
    "spambase": (4597, 57, 0, 2785, 1812),
    "spectfheart": (267, 44, 0, 55, 212),
    "tic-tac-toe": (958, 9, 9, 332, 626),
    "titanic": (2201, 3, 0, 1490, 711),
    "twonorm": (7400, 20, 0, 3703, 3697),
    "wdbc": (569, 30, 0, 357, 212),
    "wisconsin": (683, 9, 0, 444, 239),
}


def test_the_embedded_sets_are_these():
    assert keel_names() == tuple(EMBEDDED)


@pytest.mark.parametrize("name", EMBEDDED)
def test_an_embedded_set(name):
    summary = load(name).summary()
    found = (summary["rows"], summary["features"], summary["nominal"], *summary["classes"].values())
    assert (found, summary["missing"], summary["notes"]) == (EMBEDDED[name], 0, [])
