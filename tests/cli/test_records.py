import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from keras_shift.cli.errors import InputError
from keras_shift.cli.folder import Folder
from keras_shift.cli.records import FORMAT_VERSION, Record, Result

ROOT = Path(__file__).parents[2]


@pytest.fixture
def folder(tmp_path):
    made = Folder(tmp_path)
    made.create()
    return made


def test_a_record_survives_json(record):
    original = record(dataset="é\u2028\n\udcff")
    assert "\n" not in original.to_json()
    assert Record.from_json(original.to_json().encode()) == original


def test_numpy_values_and_nan_become_strict_json(record):
    result = Result("accuracy", np.float32(0.5), {"matrix": np.array([[1, np.nan]])})
    stored = json.loads(dataclasses.replace(record(), result=result).to_json())
    assert (stored["score"], stored["details"]) == (0.5, {"matrix": [[1, None]]})


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "other"},
        {"dataset": "other"},
        {"checksum": "other"},
        {"settings": {"epochs": 2}},
        {"method": "other"},
        {"options": {"strength": 2}},
        {"seed": 1},
    ],
)
def test_any_change_is_other_work(folder, record, change):
    folder.append([record()])
    assert folder.holds(record().run)
    assert not folder.holds(dataclasses.replace(record().run, **change))


def test_spelling_of_settings_is_not_a_change(record):
    one = dataclasses.replace(record().run, options={"a": 1, "b": (2, 3)})
    other = dataclasses.replace(record().run, options={"b": [2.0, 3], "a": 1.0})
    assert one.id == other.id


def test_a_kill_at_any_byte_loses_only_the_run_being_written(tmp_path, record):
    records = [record(seed=0), record(seed=1)]
    first, second = (f"{each.to_json()}\n".encode() for each in records)
    for written in [*range(0, len(second), 37), len(second) - 2, len(second) - 1]:
        (tmp_path / "records.jsonl").write_bytes(first + second[:written])
        folder = Folder(tmp_path)
        assert folder.holds(records[0].run)
        assert folder.holds(records[1].run) == (written == len(second) - 1)
        folder.append([records[1]])
        assert (tmp_path / "records.jsonl").read_bytes() == first + second
        assert folder.records() == records


def test_success_replaces_failure_and_never_the_reverse(folder, record):
    failure = Record(record().run, "failed", error="out of memory", finished="2030")
    folder.append([failure])
    assert folder.records() == [failure]
    assert not folder.holds(failure.run)
    folder.append([record()])
    folder.append([failure])
    assert Folder(folder.path).records() == [record()]


@pytest.mark.parametrize("damage", [b"{broken", b"\xff\x00", b"[1]", b'{"format_version": 1}'])
def test_a_damaged_line_is_named_and_costs_no_other(tmp_path, record, damage):
    lines = [record(seed=0).to_json().encode(), damage, record(seed=1).to_json().encode(), b""]
    (tmp_path / "records.jsonl").write_bytes(b"\n".join(lines))
    with pytest.warns(UserWarning, match=r"records.jsonl, line 2 is not a record"):
        assert Folder(tmp_path).records() == [record(seed=0), record(seed=1)]


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    content = json.dumps({"format_version": FORMAT_VERSION + 1})
    (tmp_path / "records.jsonl").write_text(content)
    with pytest.raises(InputError, match=r"line 1: .*version 2.*Upgrade keras-shift"):
        Folder(tmp_path).create()
    assert (tmp_path / "records.jsonl").read_text() == content


WRITER = """
import sys
from pathlib import Path
from keras_shift.cli.folder import Folder
from keras_shift.cli.records import Record
from keras_shift.cli.records import Result
from keras_shift.cli.records import Run

folder, first = Folder(Path(sys.argv[1])), int(sys.argv[2])
folder.create()
print(flush=True)
sys.stdin.readline()
for seed in range(first, first + 60):
    run = Run("kind", "data", "sum", {}, "method", {}, seed)
    folder.append([Record(run, "ok", Result(details={"long": "x" * 50_000}))])
"""


@pytest.mark.slow
def test_two_processes_share_a_folder(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, first], cwd=ROOT, **pipes)
        for first in ("0", "20")
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(120) for writer in writers] == [0, 0]
    lines = (tmp_path / "records.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["seed"] for line in lines) == list(range(80))
