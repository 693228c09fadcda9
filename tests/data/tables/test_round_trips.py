"""Writing and then reading gives the same table, and a spoilt file never a traceback."""

import contextlib
import csv
import gzip
import io

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_shift.data import DataError

WORDS = ["red", "Grün", "a, b", "x;y", 'say "so"', "it's", "=1+1", "<b>", "é|è", "5 more", "None"]
NUMBERS = st.floats(-1e6, 1e6, width=32, allow_subnormal=False) | st.integers(-9999, 9999)


@st.composite
def frames(draw, words=WORDS):
    """A numeric column whose first cell shows the decimal mark, any others, and a label."""
    rows = draw(st.integers(2, 12))

    def column(cells):
        return draw(st.lists(cells, min_size=rows, max_size=rows))

    frame = pd.DataFrame({"first": [0.5, *column(NUMBERS)[1:]]})
    for j in range(draw(st.integers(0, 4))):
        if draw(st.booleans()):
            frame[f"n{j}"] = pd.Series(column(NUMBERS | st.none()), dtype=float)
        else:
            categories = st.sampled_from(draw(st.permutations(words))[:4])
            frame[f"c{j}"] = [draw(categories), *column(categories | st.none())[1:]]
    frame["label"] = column(st.sampled_from(words[:4]))
    return frame


def assert_holds(dataset, frame):
    assert [column.name for column in dataset.columns] == list(frame)[:-1]
    assert [dataset.class_names[code] for code in dataset.y] == frame["label"].tolist()
    for column in dataset.columns:
        x = dataset.x[:, [dataset.feature_names.index(name) for name in column.feature_names]]
        if column.name.startswith("c"):
            found = [column.categories[row.argmax()] if row.any() else "" for row in x]
            assert found == frame[column.name].fillna("").tolist()
        else:
            np.testing.assert_array_equal(x[:, 0], frame[column.name].to_numpy(np.float32))


@settings(max_examples=100)
@given(
    frames(),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "?", "NA"]),
    st.sampled_from(["", "Report\n\n"]),
    st.booleans(),
    st.booleans(),
)
def test_delimited(read, frame, sep, decimal, encoding, end, quoting, gap, title, index, packed):
    text = title + frame.to_csv(
        sep=sep, decimal=decimal, lineterminator=end, quoting=quoting, na_rep=gap, index=index
    )
    content = text.encode(encoding)
    assert_holds(read(gzip.compress(content) if packed else content), frame)


@given(frames())
def test_parquet(read, frame):
    assert_holds(read(frame.to_parquet()), frame)


@settings(max_examples=10)
@given(frames([word for word in WORDS if not word.startswith("=")]))
def test_excel(read, frame):
    buffer = io.BytesIO()
    frame.to_excel(buffer, engine="openpyxl")
    assert_holds(read(buffer.getvalue()), frame)


def keel_text(frame):
    kinds = {
        name: "real"
        if cells.dtype.kind == "f"
        else "{" + ", ".join(f"'{word}'" for word in cells.dropna().unique()) + "}"
        for name, cells in frame.items()
    }
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in kinds.items())
    rows = frame.to_csv(header=False, index=False, quotechar="'", na_rep="?")
    return f"@relation made\n{header}@data\n{rows}"


@given(frames([word for word in WORDS if "'" not in word]))
def test_keel(read, frame):
    assert_holds(read(keel_text(frame)), frame)


SAMPLE = pd.DataFrame(
    {"day": ["1/2/24", "13/2/24"] * 2, "dose": [1.5, 2, 30, 4], "label": ["a", "b"] * 2}
)
SCRAPS = [b"", b"\xff", b"\0", *(scrap.encode() for scrap in "\n\r,;\t \"'{}@%?-.e9")]


@settings(max_examples=200)
@given(
    st.sampled_from([SAMPLE.to_csv().encode(), keel_text(SAMPLE).encode()]),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), st.sampled_from(SCRAPS)), max_size=5),
    st.sampled_from([None, "day"]),
)
def test_a_spoilt_file_loads_or_is_refused(read, content, edits, by):
    for place, length, scrap in edits:
        start = int(place * len(content))
        content = content[:start] + scrap + content[start + length :]
    with contextlib.suppress(DataError):
        dataset = read(content, by=by)
        assert dataset.x.shape[1] == len(dataset.feature_names)
        assert dataset.y is None or len(dataset.y) == len(dataset.x) > 0
