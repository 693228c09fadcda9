"""Names, options, messages and limits."""

import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

from keras_shift.data import DataError, DataWarning, load
from keras_shift.data.tables import limits

TABLE = "Age,site,label\n" + "30,x,a\n40,y,b\n" * 10


def test_a_name_in_any_case():
    dataset = load("Pima")
    assert (dataset.name, dataset.x.shape) == ("pima", (768, 8))
    assert json.loads(json.dumps(dataset.summary()))["classes"]["tested_positive"] == 268


def test_a_folder_does_not_hide_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pima").mkdir()
    assert len(load("pima").x) == 768
    with pytest.raises(DataError, match="is a folder"):
        load(tmp_path)


def test_mistyped_names_get_a_suggestion(read, tmp_path):
    (tmp_path / "sites.csv").write_text(TABLE)
    for source, meant in [
        ("pimma", "pima"),
        ("cifar1o", "cifar10"),
        (tmp_path / "site.csv", "sites"),
    ]:
        with pytest.raises(DataError, match=f"Did you mean '{meant}"):
            load(source)
    for keyword in ("target", "by", "drop", "nominal"):
        with pytest.raises(DataError, match=f"'agee' for `{keyword}=`. Did you mean 'Age'"):
            read(TABLE, **{keyword: "agee"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "ranking"}, "`task=`"),
        ({"decimal": ";"}, "`decimal=`"),
        ({"date_order": "us"}, "`date_order=`"),
        ({"delimiter": "::"}, "`delimiter=`"),
        ({"encoding": "base64"}, "`encoding=`"),
        ({"header": -1}, "`header=`"),
        ({"header": 99}, "nothing on line 99"),
        ({"target": "site", "by": "SITE"}, "cannot also be named in `by=`"),
        ({"drop": ["age", "site"]}, "no column to learn from"),
        ({"missing": ["a", "b"]}, "no row has a value for the target"),
    ],
)
def test_bad_options(read, options, message):
    with pytest.raises(DataError, match=message):
        read(TABLE, **options)


def test_a_repeated_name_cannot_be_the_target(read):
    with pytest.raises(DataError, match="2 columns named 'label'"):
        read(TABLE.replace("site", "label"), target="label")


def test_notes_are_warned_of_at_the_callers_line(tmp_path):
    (tmp_path / "a.csv").write_text(TABLE + "50,x,\n")
    with pytest.warns(DataWarning, match=r"a\.csv: Set aside 1 row") as caught:
        load(tmp_path / "a.csv")
    assert caught[0].filename == __file__


def test_messages_cannot_command_the_terminal(read):
    content = TABLE.replace("label", "\x1b[2Jend\u202e")
    with pytest.raises(DataError) as error:
        read(content, target="label")
    for message in (str(error.value), read(content).notes[0]):
        assert "\\x1b[2Jend\\u202e" in message
        assert message.isprintable()


def test_a_gzip_bomb_is_refused_long_before_its_end(read):
    member = gzip.compress(bytes(8 * limits.MEBIBYTE))
    # The junk at the end would be a different error, had the reader gone on to it.
    with pytest.raises(DataError, match="too large: it unpacks"):
        read(member * 20 + b"junk")


def test_zip_and_parquet_bombs_are_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_INFLATED", limits.MEBIBYTE)
    for member in ("x.npy", "xl/workbook.xml"):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, bytes(2 * limits.MEBIBYTE))
        with pytest.raises(DataError, match="too large: it unpacks"):
            read(buffer.getvalue())
    monkeypatch.setattr(limits, "BYTES", limits.MEBIBYTE)
    with pytest.raises(DataError, match="bytes of text"):
        read(pd.DataFrame({"a": ["x" * 1000] * 2000}).to_parquet())


def test_an_array_that_claims_a_huge_shape(read):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(DataError, match="damaged"):
        read(buffer.getvalue())


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("BYTES", 100),
        ("LINE_LENGTH", 10),
        ("ROWS", 19),
        ("COLUMNS", 2),
        ("CELLS", 30),
        ("VALUES", 59),
        ("CATEGORIES", 1),
    ],
)
def test_each_limit_is_named(read, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(DataError, match=rf"table\.csv.*limit (is|of) {value}\b"):
        read(TABLE)
