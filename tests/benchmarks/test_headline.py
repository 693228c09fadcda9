"""The README's tables say what the records do."""

import dataclasses

import pytest

from benchmarks.results_page import headline
from benchmarks.results_page.page import ROOT
from keras_shift.cli.folder import Folder
from keras_shift.cli.records import Result


def committed(suite):
    return Folder(ROOT / "results" / suite).records()


def changed(record, **fields):
    return dataclasses.replace(record, **fields)


def test_each_method_has_its_own_column_and_a_failed_run_is_no_score():
    scores = {"sequential": (0.3, 0.5), "moments": (0.8, 0.8), "pooled": (0.9, 1.0)}
    records = [
        changed(record, result=Result("accuracy", scores[record.run.method][record.run.seed]))
        if record.run.method in scores
        else changed(record, status="failed")
        for record in committed("forgetting")
        if record.run.seed < 2
    ]
    table = headline.forgetting(records)
    gas = dict(zip(table.header, table.rows[0], strict=True))
    assert gas["Plain training"] == "40.0 ± 10.0"
    assert gas["keras-shift, in turn"] == "80.0 ± 0.0"
    assert gas["All data pooled"] == "95.0 ± 5.0"
    assert gas["keras-shift, merged"] == "not run"


def test_the_rival_to_adapting_is_the_best_one_for_each_row():
    gains = {
        "groups": {"fixed": 0.5, "plain": 0.3, "prior": 0.1, "reference": 0.2},
        "streams": {"fixed": 0.5, "plain": -0.3, "buffer": -0.1, "reference": 0.2},
    }
    records = []
    for record in committed("adaptation"):
        details = {part: dict.fromkeys(record.result.details[part], gains[part]) for part in gains}
        records.append(changed(record, result=Result("accuracy", 0.7, details)))
    for title, *cells in headline.adaptation(records).rows:
        rival = "40.0" if "stream" in title else "80.0"
        assert [cell.split()[0] for cell in cells] == ["50.0", rival, "70.0"]


def test_runs_under_different_settings_are_not_averaged():
    first, *others = committed("forgetting")
    longer = changed(first, run=changed(first.run, settings={"epochs": 1000}))
    with pytest.raises(LookupError, match="one set of settings"):
        headline.forgetting([longer, *others])
