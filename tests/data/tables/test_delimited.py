"""Ordinary files give the result of a clean one."""

import gzip
import re

import numpy as np
import pytest

from keras_shift.data import DataError

HEADER = "site,dose,colour,label\n"
ROWS = """\
Zürich,1200.5,red,yes
Oslo,-0.25,blue,no
Zürich,3,red,no
Oslo,,blue,yes
Zürich,14.75,,yes
Oslo,8,red,no
Zürich,9,red,no
Oslo,10,red,yes
"""
CLEAN = HEADER + ROWS
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
ROLES = {"target": "label", "by": "site"}


def each_line(change, text=CLEAN):
    return "".join(change(number, line) + "\n" for number, line in enumerate(text.splitlines()))


def test_a_clean_file(read):
    dataset = read(CLEAN, **ROLES)
    assert dataset.feature_names == ("dose", "colour=blue", "colour=red")
    np.testing.assert_array_equal(
        dataset.x[:5], [[1200.5, 0, 1], [-0.25, 1, 0], [3, 0, 1], [np.nan, 1, 0], [14.75, 0, 0]]
    )
    assert dataset.x.dtype == np.float32
    assert (dataset.class_names, dataset.y.tolist()) == (("no", "yes"), [1, 0, 0, 1, 1, 0, 0, 1])
    assert (dataset.group_names, dataset.groups.tolist()) == (("Zürich", "Oslo"), [0, 1] * 4)
    assert dataset.notes == ()
    summary = dataset.summary()
    counts = [summary[key] for key in ("rows", "features", "numeric", "nominal", "missing")]
    assert (counts, summary["classes"]) == ([8, 2, 1, 1, 2], {"no": 4, "yes": 4})


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",,", ",NA,").replace(",", "  "),
    "decimal commas": GERMAN,
    "decimal commas under titles with commas": "Doses, 2024\nOslo, Zürich\n" + GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("1200", "1\u202f200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "sep line": "sep=;\n" + GERMAN,
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "a stray zero byte": CLEAN.replace("Oslo", "Oslo\0", 1),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Trial report\n\n" + CLEAN,
    "padded title": "Trial report,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2024-01-05\nRows,8\n" + CLEAN,
    "title as wide as the table": "Report,by,the,lab\n" + CLEAN,
    "header of numpy.savetxt": "# " + CLEAN.replace(",,", ",nan,").replace(",", " "),
    "comments": "# one, two, three, four\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "group names": "Place,Measures,,\n" + CLEAN,
    "units": HEADER + ",mg,,\n" + ROWS,
    "empty rows": CLEAN.replace("no\n", "no\n\n  \n,,,\n"),
    "total": CLEAN + "Total,1245,,\n",
    "footnote": CLEAN + "\nSource: the trial\n",
    "repeated header": CLEAN.replace("Oslo,8", HEADER + "Oslo,8"),
    "index": each_line(lambda number, line: f"{number or ''},{line}"),
    "saved index": each_line(lambda number, line: f"{number or 'Unnamed: 0'},{line}"),
    "row names": each_line(lambda number, line: f'"{number}",{line}' if number else line),
    "closing separator": CLEAN.replace("\n", ",\n"),
    "closing separator on rows": HEADER + ROWS.replace("\n", ",\n"),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": each_line(lambda _, line: '"' + line.replace(",", '" , "') + '"'),
    "header case": HEADER.upper() + ROWS,
    "label case": CLEAN.replace("yes", "YES ", 1).replace("Oslo", "oslo", 1),
    "question marks": CLEAN.replace(",,", ",?,"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "spreadsheet error": CLEAN.replace("Oslo,,", "Oslo,#DIV/0!,"),
}


@pytest.mark.parametrize("variant", SAME)
def test_an_ordinary_file_equals_the_clean_one(read, assert_same, variant):
    assert_same(read(SAME[variant], **ROLES), read(CLEAN, **ROLES))


@pytest.mark.parametrize("name", ["a.txt", "a.TSV", "a.CSV.GZ", "a.dat", "a"])
def test_the_extension_does_not_matter(read, name):
    dataset = read(CLEAN, name=name, **ROLES)
    assert (dataset.name, len(dataset.x)) == ("a", 8)


@pytest.mark.parametrize(
    "rows",
    [
        "1.5,2,a\n3,1,b\n2,2,a\n4,0,b\n5,1,b\n6,2,b\n",
        "1,2,a\n3,1,b\n2,2,a\n4,0,b\n5,1,b\n6,2,b\n",
        "5,2,0\n3,1,1\n",
        "x,p,a\ny,q,b\nx,q,a\ny,p,b\nx,p,b\ny,p,b\nx,p,b\nx,p,b\n",
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(read, rows):
    dataset = read(rows)
    assert (len(dataset.x), dataset.target) == (rows.count("\n"), "column3")
    assert "`header=1`" in dataset.notes[0]


@pytest.mark.parametrize("header", ["0,1,2,3", "0,1,2,label", "2019,2020,2021,label"])
def test_numbers_can_name_the_columns(read, header):
    dataset = read(header + "\n" + "5,3,8,0\n2,9,4,1\n" * 4)
    assert (len(dataset.x), dataset.feature_names) == (8, tuple(header.split(",")[:3]))


def test_a_first_row_of_rare_values_is_not_taken_for_the_header(read):
    dataset = read(CLEAN.replace("Zürich,1200.5,red", "Rome,1200.5,pink"), **ROLES)
    assert (len(dataset.x), dataset.group_names[0]) == (8, "Rome")


def test_options_overrule_the_guesses(read, assert_same):
    content = ("a:b:c:d\n" + CLEAN.replace(",", ":")).encode("mac_roman")
    found = read(content, header=2, delimiter=":", encoding="mac_roman", **ROLES)
    assert_same(found, read(CLEAN, **ROLES))
    assert len(read("0,1,2\n5,3,1\n4,4,2\n", header=0).x) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_few_signs_among_many_numbers_are_read_rightly(read, encoding):
    minus = "-" if encoding == "cp1252" else "−"
    text = "price,label\n" + "1,a\n" * 50 + f"{minus}2,Müller\n€3,a\n"
    dataset = read(text.encode(encoding))
    assert (dataset.x[-2:, 0].tolist(), dataset.class_names) == ([-2, 3], ("a", "Müller"))
    assert any("Windows-1252" in note for note in dataset.notes) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", [CLEAN, CLEAN.replace("ü", "u")], ids=["accents", "ascii"])
def test_wide_text_without_a_mark_needs_its_encoding_named(read, assert_same, text, encoding):
    with pytest.raises(DataError, match=r"without a byte-order mark.*`encoding="):
        read(text.encode(encoding), **ROLES)
    assert_same(read(text.encode(encoding), encoding=encoding, **ROLES), read(text, **ROLES))


def test_a_named_encoding_that_does_not_fit_is_refused(read):
    with pytest.raises(DataError, match="not valid utf-8"):
        read(CLEAN.encode("cp1252"), encoding="utf-8")


def test_what_is_skipped_or_guessed_is_noted(read):
    notes = read(("Title\n" + CLEAN + "Total,5,,\n").encode("cp1252"), **ROLES).notes
    assert len(notes) == 3
    assert ("`encoding=" in notes[0], "`header=" in notes[1], "line 11" in notes[2]) == (True,) * 3


BROKEN = {
    "line 7: 2 fields, but the table has 4": CLEAN.replace("8,red,no", "8"),
    "line 6: 5 fields.*needs quotes": CLEAN.replace("14.75", "14,75"),
    "line 2: 4 fields, but the table has 3": "site,dose,label\n" + ROWS,
    "line 9: 1 field": CLEAN[:-13],
    "line 3: a quote is not closed": CLEAN.replace("blue,no", 'blue,"no'),
    "line 5: a quote is not closed": CLEAN.replace("blue,yes", 'blue,"yes') + 'Oslo,1,red,"no"\n',
    "line 8: 3 fields": CLEAN.replace("blue", '"bl\nue"', 1).replace("8,red", "8"),
    "line 2: '12oo.5' in column 'dose' is not a number": CLEAN.replace("1200", "12oo"),
    "line 7: 'inf' in column 'dose' is infinite": CLEAN.replace(",8,", ",inf,"),
    "line 7: '1e60' in column 'dose' is infinite, or too large": CLEAN.replace(",8,", ",1e60,"),
    "is not text.*`encoding=": CLEAN.encode().replace(b",8", b",\x81\x81"),
    "is empty": "\n \n",
    "no rows of data": HEADER,
    "only one column.*`delimiter=": CLEAN.replace(",", ":"),
    "is not text": bytes(range(256)),
    "damaged or incomplete gzip": gzip.compress(CLEAN.encode())[:-20],
    "is JSON": '[{"site": 1}]',
    "is a web page": "<!DOCTYPE html>\n<p>404, not found</p>",
    "an .xls": b"\xd0\xcf\x11\xe0\xa1\xb1",
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_gives_its_name_the_line_and_the_cause(read, message):
    with pytest.raises(DataError, match=re.escape("table.csv") + ".*" + message):
        read(BROKEN[message], **ROLES)
