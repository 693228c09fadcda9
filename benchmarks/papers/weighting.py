"""The kind `weighting`: the estimators against known density ratios, and what weights gain."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import keras_shift as ks
from keras_shift.cli.execution import Job
from keras_shift.cli.hardware import Hardware
from keras_shift.cli.records import Record, Result, Run
from keras_shift.cli.report.blocks import Section, Table
from keras_shift.cli.statistics import mean_and_error

from . import entry as base
from .context import Context

_EQUAL = "equal weights"
_ESTIMATORS = (_EQUAL, "KMM", "ULSIF", "KLIEP", "ClassifierRatio")
_LEARNERS = ("unweighted", "the clean rows alone", "loss", "hidden")


def _weights(method: str, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    if method == _EQUAL:
        return np.ones(len(source))
    return getattr(ks.weighting, method)().fit(source, target).weights_


def _gaussian(rows: int, shift: float, method: str, seed: int) -> float:
    source, target = np.random.default_rng(seed).normal(size=(2, rows, 10))
    target[:, 0] += shift
    ratio = np.exp(shift * source[:, 0] - shift**2 / 2)
    return float(np.mean((_weights(method, source, target) - ratio) ** 2))


def _keel(name: str, method: str, seed: int) -> float:
    """A row goes to the target with a chance that rises along the first principal component."""
    from scipy.stats import rankdata
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    x = StandardScaler().fit_transform(ks.data.load(name).x)
    chance = 0.15 + 0.7 * rankdata(PCA(1, svd_solver="full").fit_transform(x)[:, 0]) / len(x)
    is_target = np.random.default_rng(seed).random(len(x)) < chance
    ratio = (chance / (1 - chance))[~is_target]
    ratio /= ratio.mean()
    return float(
        np.mean((_weights(method, x[~is_target], x[is_target]) - ratio) ** 2) / ratio.var()
    )


def _polynomial(degree: int, method: str, seed: int) -> float:
    rng = np.random.default_rng(seed)

    def sample(mean: float, deviation: float) -> tuple[np.ndarray, np.ndarray]:
        x = rng.normal(mean, deviation, 200)
        return x, x**2 + rng.normal(0, 0.5, len(x))

    (x, y), (x_target, _), (x_test, y_test) = sample(0, 1), sample(1, 0.5), sample(1, 0.5)
    weights = _weights(method, x[:, None], x_target[:, None])
    fit = np.polyfit(x, y, degree, w=np.sqrt(weights))
    return float(np.mean((np.polyval(fit, x_test) - y_test) ** 2))


@functools.cache
def _model(method: str) -> Any:
    import keras

    network = ks.networks.mlp(10, 2, hidden=(32,))
    is_weighted = method in ("loss", "hidden")
    model = ks.DIWModel(network, method, seed=0) if is_weighted else ks.DistributedModel(network, 0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss)
    return model


def _wrong_labels(chances: tuple[float, float], method: str, seed: int) -> float:
    """`chances` holds each class's chance of a wrong label."""
    rng, model = np.random.default_rng(seed), _model(method)
    model.reset()
    network = model.network
    network.set_weights([rng.normal(0, len(w) ** -0.5, w.shape) for w in network.get_weights()])
    inputs = [rng.normal(size=(size, 10)) for size in (2000, 100, 2000)]
    (x, y), clean, (x_test, y_test) = ((x, (x.sum(axis=1) > 0).astype(int)) for x in inputs)
    noisy = y ^ (rng.random(len(y)) < np.take(chances, y))
    if method == "the clean rows alone":
        model.fit_fragments([clean], 200, 100, verbose=0)  # as many steps as the others
    else:
        target = {} if method == "unweighted" else {"target_data": clean}
        model.fit_fragments([(x, noisy)], 10, 100, verbose=0, **target)
    return 100 * float(np.mean(np.argmax(network(x_test), 1) == y_test))


class Study(NamedTuple):
    """A table: each case is a function of the method and the seed."""

    cases: dict[str, Callable[[str, int], float]]
    methods: tuple[str, ...]
    metric: str
    digits: int
    caption: str


STUDIES = {
    "Known ratios": Study(
        {
            "gaussian-20000": functools.partial(_gaussian, 20_000, 0.5),
            "gaussian-200": functools.partial(_gaussian, 200, 0.5),
            "no-shift-200": functools.partial(_gaussian, 200, 0.0),
            **{n: functools.partial(_keel, n) for n in ("phoneme", "pima", "spambase", "german")},
        },
        _ESTIMATORS,
        "squared error",
        3,
        "The mean squared error against the true ratio, with default settings",
    ),
    "Fits to a parabola": Study(
        {"line": functools.partial(_polynomial, 1), "parabola": functools.partial(_polynomial, 2)},
        _ESTIMATORS,
        "squared error",
        3,
        "The squared error on the target, after a fit to 200 rows of a noisy parabola",
    ),
    "Wrong labels": Study(
        {
            "wrong-at-random": functools.partial(_wrong_labels, (0.3, 0.3)),
            "wrong-in-one-class": functools.partial(_wrong_labels, (0.0, 0.4)),
        },
        _LEARNERS,
        "accuracy (%)",
        1,
        "Test accuracy (%) of a small MLP on 2,000 made-up rows and 100 clean ones, with 30% of "
        "all labels wrong or 40% of one class's. The last two columns are DIW's transforms",
    ),
}
_STUDY_OF = {case: study for study in STUDIES.values() for case in study.cases}


@dataclass(frozen=True, kw_only=True)
class Entry(base.Entry):
    """`datasets` are cases of `STUDIES`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        base.require_known(self.datasets, _STUDY_OF, "case")


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    for seed in range(entry.seeds):
        for method in _STUDY_OF[dataset].methods:
            run = Run(entry.kind, dataset, "", {}, method, {}, seed)
            yield Job(run, functools.partial(_perform, run))


def columns(record: Record) -> dict[str, Any]:
    return {}


def sections(records: Sequence[Record]) -> list[Section]:
    scores = defaultdict(list)
    for record in records:
        scores[record.run.dataset, record.run.method].append(record.result.score or 0.0)
    found = []
    for title, study in STUDIES.items():
        runs = {case: [scores[case, method] for method in study.methods] for case in study.cases}
        rows = [
            [case, *(mean_and_error(each, study.digits) for each in by_method)]
            for case, by_method in runs.items()
            if any(by_method)
        ]
        seeds = max(len(each) for by_method in runs.values() for each in by_method)
        caption = f"{study.caption}. Mean ± standard error over seeds ({seeds})."
        if rows:
            found.append(Section(title, [Table(["case", *study.methods], rows, caption)]))
    return found


def _perform(run: Run, _: Hardware) -> Result:
    study = _STUDY_OF[run.dataset]
    return Result(study.metric, study.cases[run.dataset](run.method, run.seed))
