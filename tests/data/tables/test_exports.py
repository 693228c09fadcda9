"""Workbooks, Parquet folders and last rows as other programs write them."""

import datetime
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keras_shift.data import DataError, read_parts

pytestmark = pytest.mark.filterwarnings("ignore::keras_shift.data.DataWarning")

FRAME = pd.DataFrame(
    {"site": ["north"] * 12 + ["south"] * 12, "dose": np.arange(24) / 4, "label": ["a", "b"] * 12}
)


def workbook(frame, merged=(), title=(), **replaced):
    book, buffer, result = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in [*title, list(frame), *frame.to_numpy(object).tolist()]:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(buffer)
    with zipfile.ZipFile(buffer) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            text = old.read(name).decode().replace("<v></v>", "<v/>").replace("<v />", "<v/>")
            new.writestr(name, text.replace("<v/>", replaced.get("value", "<v/>")))
    return result.getvalue()


def predicted(path, coding):
    return np.concatenate([part.x for part in read_parts(path, coding)])


def test_a_merged_cell_holds_for_each_of_its_rows(read, assert_same):
    content = workbook(FRAME, ["A1:C1", "A3:A14", "A15:A26"], title=[["Trial"]])
    assert_same(read(content, by="site"), read(FRAME, by="site"))


def test_excels_escapes_are_the_characters_that_they_stand_for(read, assert_same):
    frame = FRAME.rename(columns={"dose": "daily_x000D_\ndose"})
    frame.loc[:5, "label"] += "_x000D_"
    dataset = read(workbook(frame))
    assert_same(dataset, read(FRAME))
    assert dataset.feature_names[-1] == "daily dose"


@pytest.mark.parametrize("value", ["<v/>", "", "<v>0</v>"])
def test_a_formula_that_was_never_calculated_is_refused_where_it_counts(read, assert_same, value):
    content = workbook(FRAME.assign(twice="=B2*2"), value=value)
    with pytest.raises(DataError, match="row 2: the formula in column 'twice' has no saved value"):
        read(content, target="label")
    for reading in ({"drop": "twice"}, {"coding": read(FRAME).coding}):
        assert_same(read(content, **reading), read(FRAME))
    totalled = pd.concat(
        [FRAME, pd.DataFrame([["Total", "=SUM(B2:B25)", ""]], columns=list(FRAME))]
    )
    assert_same(read(workbook(totalled, value=value)), read(FRAME))


def test_a_calculated_formula_gives_its_value(read):
    dataset = read(workbook(FRAME.assign(dose="=1+2"), value="<v>3</v>"))
    assert set(dataset.x[:, -1]) == {3}


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_duration_is_in_seconds_whatever_its_unit(read, unit):
    stays = [datetime.timedelta(hours=30), None, datetime.timedelta(seconds=90)]
    table = pa.table({"stay": pa.array(stays, pa.duration(unit)), "label": ["a", "b", "a"]})
    pq.write_table(table, buffer := io.BytesIO())
    sheet = workbook(pd.DataFrame({"stay": pd.Series(stays, dtype=object), "label": list("aba")}))
    for content in (buffer.getvalue(), table.to_pandas(), sheet):
        np.testing.assert_array_equal(read(content).x[:, 0], [108_000, np.nan, 90])


def test_a_folder_of_parts_is_one_table_in_their_order(read, assert_same, tmp_path):
    for number in range(13):  # the last is empty
        part = FRAME.iloc[list(range(24))[2 * number : 2 * number + 2]]
        part.astype({"site": "category"}).to_parquet(tmp_path / f"part.{number}.parquet")
    (tmp_path / "_SUCCESS").touch()
    expected = read(FRAME, target="dose")
    assert_same(read(tmp_path, target="dose"), expected)
    np.testing.assert_array_equal(predicted(tmp_path, expected.coding), expected.x)
    FRAME.assign(age=3).to_parquet(tmp_path / "visits.parquet")
    with pytest.raises(DataError, match="differ in the columns 'age'"):
        read(tmp_path)


def test_a_partition_is_a_column(read, assert_same, tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet", partition_cols=["site"])
    assert_same(read(tmp_path / "a.parquet", by="site"), read(FRAME, by="site"))


@pytest.mark.parametrize("rows", [2, 24, 400])
@pytest.mark.parametrize("last", ["Total,1.5,64", "Total,,64", "TOTAL,9,", "Mean,0.4,71"])
def test_the_last_patient_is_no_total(read, tmp_path, rows, last):
    lines = "op,dose,age\n" + "".join(f"Partial,{n % 4}.25,{50 + n % 9}\n" for n in range(rows))
    coding = read("dose,age,y\n1,2,a\n2,3,b\n").coding
    (path := tmp_path / "new.csv").write_text(f"{lines}{last}\n")
    assert len(predicted(path, coding)) == len(read(path, target="op").x) == rows + 1
    path.write_text(f"{lines}Total,{read(lines, target='op').x[:, 0].sum()},\n")
    assert len(predicted(path, coding)) == rows


def test_the_last_text_is_no_footnote(read, tmp_path):
    coding = read("body,label\nmy card is lost,a\nhello,b\n", text="body").coding
    (path := tmp_path / "new.csv").write_text(
        "body\nwhere is my new card\nplease close my account\n"
    )
    assert len(predicted(path, coding)) == 2


@pytest.mark.parametrize("first", [45296, 20240101])
def test_dates_that_are_saved_as_numbers_are_left_out_as_other_dates_are(read, first):
    days = first + np.arange(24) % 9
    dataset = read(FRAME.assign(visit_date=days, income=days))
    assert (list(dataset.dropped), dataset.feature_names[-1]) == (["visit_date"], "income")


def test_a_nominal_column_that_a_later_file_leaves_empty_is_noted(read):
    dataset = read(FRAME.assign(site=""), coding=read(FRAME).coding)
    assert dataset.notes == ("No row has a value for 'site'.",)
