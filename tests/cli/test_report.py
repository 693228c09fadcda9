import base64
import dataclasses
import html.parser
import io
import re

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from keras_shift.cli.compare import shift
from keras_shift.cli.folder import Folder
from keras_shift.cli.records import Record
from keras_shift.cli.report import plotting

AWKWARD = "=1+1;@x <b>&amp;</b> $\\bad{$ 5%_#^~ | [red]*a*[/] ![i](u) \x1b[31m"
SHOWN = AWKWARD.replace("\x1b", "\\x1b")


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def filled(path, records):
    folder = Folder(path)
    folder.create()
    folder.append(records)
    return path


def files(folder):
    paths = [path for path in folder.rglob("*.*") if path.name not in ("records.jsonl", ".lock")]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_the_numbers_by_hand(command, tmp_path, record, results):
    scores = {"sequential": (0.5, 0.6, 0.7), "c3": (0.6, 0.8, 0.7), "pooled": (0.89, 1, 1.11)}
    made = [record(m, seed, s) for m, each in scores.items() for seed, s in enumerate(each)]
    status, out, _ = command("report", filled(tmp_path, made))
    assert status == 0
    assert re.search(r"c3 +70\.0 ± 5\.8 +\+10\.0 \(-1\d\.\d to 3\d\.\d\) +25% +70\.0 +70\.0", out)
    assert "| c3 | 70.0 ± 5.8 | +10.0 (" in (tmp_path / "report.md").read_text()
    assert r"c3 & 70.0 $\pm$ 5.8 & +10.0 (" in (tmp_path / "tables.tex").read_text()
    rows = {(row["method"], int(row["seed"])): float(row["accuracy"]) for row in results(tmp_path)}
    assert rows == {(each.run.method, each.run.seed): each.result.score for each in made}

    links = Page((tmp_path / "report.html").read_text()).links
    pictures = [link for link in links if not link.startswith("#")]
    assert len(pictures) == len(list(tmp_path.glob("figures/*.png"))) == 3
    for link in pictures:
        kind, content = link.split(",")
        assert kind == "data:image/png;base64"
        assert Image.open(io.BytesIO(base64.b64decode(content))).width > 600


def test_users_text_stays_text(command, tmp_path, record, results):
    names = [AWKWARD, "$\\bad{$", "[2]"]
    filled(tmp_path, [record(dataset=AWKWARD, names=names)])
    status, out, err = command("report", tmp_path)
    assert (status, err) == (0, "")
    assert SHOWN in out
    assert "\x1b" not in out

    markdown = MarkdownIt().enable("table").render((tmp_path / "report.md").read_text())
    for page in Page((tmp_path / "report.html").read_text()), Page(markdown):
        assert page.texts.count(SHOWN) >= 2  # the heading and the cell
        assert not page.tags & {"b", "em"}
        assert "u" not in page.links

    latex = (tmp_path / "tables.tex").read_text()
    assert r"\$\textbackslash{}bad\{\$ 5\%\_\#\textasciicircum{}\textasciitilde{}" in latex
    assert "\n{[}2{]} & " in latex
    assert r"\bad" not in latex
    assert results(tmp_path)[0]["dataset"].startswith("'=1+1;'@x <b>")


def test_a_command_to_copy_stays_text(command, tmp_path, record, no_figures):
    made = [record(m, seed) for m in ("sequential", "c3", "majority") for seed in range(3)]
    origin = {"data": AWKWARD, "by": "```", "reading": [], "network": [], "training": []}
    for each in made:
        each.result.details["origin"] = origin
    out = command("report", filled(tmp_path, made)).out
    expected = f"keras-shift train '{SHOWN}' --by '```'"
    assert expected in out
    markdown = MarkdownIt().render((tmp_path / "report.md").read_text())
    for page in Page((tmp_path / "report.html").read_text()), Page(markdown):
        assert any(text.startswith(expected) for text in page.texts)


def test_labels_that_the_font_lacks_become_numbers():
    axes = plotting.new_figure(2, 2).add_subplot()
    plotting.label_fragments(axes, "x", ["東京", "大阪"])
    plotting.label_fragments(axes, "y", ["Zürich", "Αθήνα"])
    assert [label.get_text() for label in axes.get_xticklabels()] == ["#1", "#2"]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["Zürich", "Αθήνα"]


def test_merging_gives_the_report_of_one_folder(command, tmp_path, record):
    made = [record(m, seed, 0.5 + seed / 10) for m in ("sequential", "c3") for seed in range(2)]
    whole = filled(tmp_path / "whole", made)
    shards = [filled(tmp_path / "a", made[:0:-1]), filled(tmp_path / "b", made[:2])]
    assert command("report", whole).status == 0
    assert command("report", *shards, "--out", "merged").status == 0
    assert files(tmp_path / "merged") == files(whole)
    assert len((tmp_path / "merged/records.jsonl").read_text().splitlines()) == 4
    assert not (tmp_path / "a/report.html").exists()


def test_different_settings_are_never_averaged(command, tmp_path, record):
    filled(tmp_path, [record(score=0.2, epochs=1), record(score=0.8, epochs=9)])
    out = command("report", tmp_path).out
    assert re.search(r"toy \(epochs 1\) +20\.0", out)
    assert re.search(r"toy \(epochs 9\) +80\.0", out)


def test_runs_without_a_result_are_listed(command, tmp_path, record, results):
    later = dataclasses.replace(record(), run=dataclasses.replace(record().run, kind="later"))
    failed = Record(record("c3").run, "failed", error="MemoryError: too large")
    absent = Record(record(dataset="svhn").run, "not run", error="the data is missing")
    out = command("report", filled(tmp_path, [later, failed, absent])).out
    assert "toy, c3, 1 seed: failed: MemoryError: too large" in out
    assert "Not run: svhn. the data is missing" in out
    assert "cannot report experiments of kind 'later'" in out
    assert sorted(row["status"] for row in results(tmp_path)) == ["failed", "not run", "ok"]


def test_only_our_own_stale_figures_are_removed(command, tmp_path, record):
    filled(tmp_path, [Record(record().run, "failed")])
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/stale.png").write_bytes(plotting.png(lambda: plotting.new_figure(1, 1)))
    Image.new("L", (1, 1)).save(tmp_path / "figures/mine.png")
    command("report", tmp_path)
    assert [path.name for path in tmp_path.glob("figures/*")] == ["mine.png"]


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "no records in"), ('{"format_version": 99}\n', "Upgrade keras-shift")],
)
def test_a_folder_that_cannot_be_reported(command, tmp_path, content, message):
    (tmp_path / "records.jsonl").write_text(content)
    status, out, err = command("report", tmp_path)
    assert (status, out) == (2, "")
    assert message in err


def test_the_class_shares_of_hundreds_of_fragments_take_three_rows():
    shares = [at / 200 for at in range(101)]
    details = {"summary": "", "p_values": {}, "features": [], "class_shares": {"yes": shares}}
    table = shift.blocks(details | {"fragments": list(map(str, shares))})[3]
    assert table.rows == [["lowest", "0%"], ["median", "25%"], ["highest", "50%"]]
