"""Excel, Parquet and NumPy files."""

import datetime
import io
import pickle

import numpy as np
import openpyxl
import pandas as pd
import pytest

from keras_shift.data import DataError

FRAME = pd.DataFrame(
    {
        "day": pd.to_datetime(["2024-02-01", "2024-01-02"] * 3),
        "dose": [1.234, 2.125, None, 4.375, 5.625, 6.875],
        "count": pd.array([1, None, 3, 1, 2, 2], "Int64"),
        "colour": pd.Categorical(["red", "blue", None] * 2),
        "sick": [True, False] * 3,
        "label": [1.0, 0.0, None, 1.0, 0.0, 0.0],
    },
    index=[7, 3, 9, 1, 4, 2],
)


def saved(write, *arguments, **keywords):
    buffer = io.BytesIO()
    write(buffer, *arguments, **keywords)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


@pytest.mark.parametrize(
    "content",
    [
        lambda: saved(FRAME.to_parquet),
        lambda: saved(FRAME.assign(extra=[[1]] * 6).to_parquet),
        lambda: saved(FRAME.to_excel, engine="openpyxl"),
        lambda: saved(FRAME.to_excel, engine="openpyxl", startrow=2, startcol=1),
    ],
)
def test_a_typed_file_equals_its_csv(read, assert_same, content):
    expected = read(FRAME.to_csv(), by="day")
    found = read(content(), by="day", name="table.XLSX")
    assert_same(found, expected)
    assert found.feature_names == expected.feature_names
    assert found.group_names == ("2024-01-02", "2024-02-01")


def test_a_named_index_is_not_the_last_column(read):
    frame = pd.DataFrame({"x": [1.5, 2.5], "y": [0, 1]}, pd.Index(["p", "q"], name="who"))
    assert read(frame.to_parquet()).target == "y"


def test_stored_numbers_ignore_the_decimal_mark_of_typed_ones(read):
    rows = [["a", "label"], [1.234, "x"], ["2,5", "y"], ["1.000", "x"], [7, "y"]]
    np.testing.assert_array_equal(read(workbook(a=rows)).x[:, 0], np.float32([1.234, 2.5, 1000, 7]))


def test_sheets(read):
    first, second = ([[name, "label"], [1, "x"], [2, "y"], [3, "x"]] for name in "ab")
    notes = [["Read me"], ["Made", datetime.date(2024, 1, 1)]]
    assert read(workbook(Notes=notes, Data=first)).feature_names == ("a",)
    both = workbook(One=first, Two=second)
    with pytest.raises(DataError, match=r"""'One', 'Two'.*`sheet="One"`"""):
        read(both)
    assert read(both, sheet="two").feature_names == ("b",)
    with pytest.raises(DataError, match="Did you mean 'Two'"):
        read(both, sheet="Twoo")


def test_a_fault_in_a_sheet_names_the_row(read):
    rows = [["Title"], [], ["a", "label"], *([n, n % 2] for n in range(20)), ["x", 1]]
    with pytest.raises(DataError, match="row 24: 'x' in column 'a'"):
        read(workbook(a=rows))


def test_an_npz_table(read):
    x = np.arange(8.0).reshape(4, 2)
    arrays = {"X": x, "y": ["b", "a", "b", "b"], "X_test": x[:1], "y_test": ["c"]}
    dataset = read(
        saved(np.savez, **arrays, site=[5, 2, 5, 2], feature_names=["p", "q"]), by="site"
    )
    np.testing.assert_array_equal(dataset.x, x)
    assert (dataset.class_names, dataset.y.tolist()) == (("a", "b", "c"), [1, 0, 1, 1])
    assert (dataset.x_test.tolist(), dataset.y_test.tolist()) == ([[0, 1]], [2])
    assert (dataset.feature_names, dataset.group_names) == (("p", "q"), ("5", "2"))
    assert read(saved(np.savez, x, np.eye(3)[[2, 0, 1, 0]])).y.tolist() == [2, 0, 1, 0]
    assert read(saved(np.savez, x=x, y=[0.5, 1, 2, 3])).task == "regression"
    assert read(saved(np.savez, x=x)).task == "unsupervised"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_npz_labels_in_bytes_stay_apart(read, encoding):
    y = [label.encode(encoding) for label in ("Bär", "Bör", "Bär", "Bör")]
    dataset = read(saved(np.savez, x=np.eye(4), y=y))
    assert (dataset.class_names, dataset.y.tolist()) == (("Bär", "Bör"), [0, 1, 0, 1])


@pytest.mark.parametrize(("shape", "channels"), [((6, 5), 1), ((6, 5, 3), 3), ((3, 6, 5), 3)])
def test_npz_images(read, shape, channels):
    images = np.full((3, *shape), 51, np.uint8)
    dataset = read(saved(np.savez_compressed, x=images, y=[10, 2, 40]))
    np.testing.assert_array_equal(dataset.x, np.full((3, 6, 5, channels), 0.2, np.float32))
    assert (dataset.class_names, dataset.y.tolist()) == (("2", "10", "40"), [1, 0, 2])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"signal": [1]}, "no array 'x'.*It holds 'signal'"),
        ({"x": [[1], [2]], "y": [0]}, r"'y' has the shape \(1,\), and its inputs have 2 rows"),
        ({"x": [["a"]]}, "must hold numbers"),
        ({"x": [[1], [np.inf]]}, "row 2: 'inf'"),
        ({"x": [[1]], "y": [[1, 1]]}, "one label a row"),
        ({"x": [[1]], "y": [0], "x_test": [[1, 2]]}, "does not match"),
        ({"x": [[1]], "y": [0], "x_test": [[1]]}, "no 'y_test'"),
    ],
)
def test_a_misshapen_npz(read, arrays, message):
    with pytest.raises(DataError, match=message):
        read(saved(np.savez, **arrays))


def test_nothing_is_unpickled(read, tmp_path):
    class Witness:
        def __reduce__(self):
            return (tmp_path / "unpickled").mkdir, ()

    for content in (pickle.dumps(Witness()), saved(np.savez, x=np.array([Witness()]))):
        with pytest.raises(DataError, match="pickle"):
            read(content, name="table.npz")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    "content",
    [
        lambda: saved(FRAME.to_parquet),
        lambda: saved(FRAME.to_excel, engine="openpyxl"),
        lambda: saved(np.savez_compressed, x=np.random.default_rng(0).random((50, 4))),
    ],
)
def test_a_damaged_file(read, content):
    whole = content()
    middle = len(whole) // 8
    for damaged in (whole[:-40], whole[:middle] + bytes(3 * middle) + whole[4 * middle :]):
        with pytest.raises(DataError, match=r"table\.bin.*damaged"):
            read(damaged, name="table.bin")
