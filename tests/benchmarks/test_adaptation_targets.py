import runpy
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np

from benchmarks.targets import adaptation


def test_the_table_averages_within_seeds_and_pairs_the_gains():
    first = [("fog", 0.4, 0.5), ("fog", 0.6, 0.7)]
    second = [("fog", 0.2, 0.5)]
    assert adaptation.table([first, second]).endswith(
        "| fog | 50.0, 20.0 | 35.0 | 55.0 | +20.0 ± 10.0 |"
    )


def test_small_groups_have_the_stated_size_and_one_corruption(monkeypatch):
    seen = []

    def predict_by_group(network, x, groups, **options):
        seen.append(np.reshape(groups, (4, 19, 4)))
        return np.eye(3)[np.repeat([0, 1, 1, 0], 76)]

    monkeypatch.setattr(adaptation.ks, "predict_by_group", predict_by_group)
    network = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.GlobalAveragePooling2D()])
    x = np.full((76, 32, 32, 3), 0.5, "float32")
    rows = list(adaptation.small_groups(network, x, np.zeros(76), lambda x: x, (1, 4)))
    assert [(name, score) for name, _, score in rows] == [
        ("clean, groups of 1", 1),
        ("clean, groups of 4", 0),
        ("corrupted, groups of 1", 0),
        ("corrupted, groups of 4", 1),
    ]
    assert len(np.unique(seen[0])) == 2 * (76 + 19)
    singles, fours = seen[0][2:]
    assert len(np.unique(singles)) == 76
    assert len(np.unique(fours)) == 19
    assert (fours == fours[:, :1]).all()


def test_a_measured_part_is_kept_until_its_rows_or_seed_change(monkeypatch, tmp_path):
    calls = []

    def part(bench, seed):
        calls.append((bench.rows, seed))
        yield "fog", 0.25, 0.5

    monkeypatch.setitem(adaptation.PARTS, "groups", part)
    for rows, seed in [(10, 0), (10, 0), (10, 1), (20, 0)]:
        bench = SimpleNamespace(cifar=SimpleNamespace(checksum="a"), cache_dir=tmp_path, rows=rows)
        assert adaptation.measured(bench, "groups", seed) == [("fog", 0.25, 0.5)]
    assert calls == [(10, 0), (10, 1), (20, 0)]


def test_the_example_wins_its_accuracy_back(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "new_subject.py"))
    scores = [int(line.split()[-1][:-1]) for line in capsys.readouterr().out.splitlines()]
    assert max(scores[::2]) < 60
    assert min(scores[1::2]) > 90
