"""The kind `private`: what `epsilon` costs sites that train at once, and are merged.

Some rows, drawn at random, play the public ones. They make the start file, and no site has them.
"""

import functools
import importlib.util
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import keras_shift as ks
from keras_shift.cli.compare.metrics import score
from keras_shift.cli.execution import Job
from keras_shift.cli.hardware import Hardware
from keras_shift.cli.records import Record, Result, Run
from keras_shift.cli.report.blocks import Section, Table
from keras_shift.cli.statistics import mean_and_error

from . import entry as base
from . import hospitals
from .context import Context, MissingDataError

_TEST_SHARE, _DELTA = 0.25, 1e-5
_FILES = {"hospitals": "heart_sites.csv", "gas": "gas_drift.csv.gz", "pacs": "pacs.zip"}
_LABELS = {"merge": "keras-shift", "discriminant": "A discriminant"}


@dataclass(frozen=True, kw_only=True)
class Entry(base.Entry):
    """`datasets` are hospitals, gas or pacs. An `epsilons` of 0 stands for no noise."""

    epsilons: tuple[float, ...]
    public_rows: int
    epochs: int | None = None


def jobs(entry: Entry, dataset: str, context: Context) -> Iterator[Job]:
    base.require_known([dataset], _FILES, "task")
    if not context.made_up:
        context.path(_FILES[dataset])
        if dataset == "pacs" and importlib.util.find_spec("keras_hub") is None:
            raise MissingDataError("The backbone needs the extra `hub`.")
    name = f"made-up {dataset}" if context.made_up else dataset
    read = functools.cache(functools.partial(_read, dataset, context))
    for seed in range(entry.seeds):
        for epsilon in entry.epsilons:
            for method in _LABELS if epsilon else ["merge"]:
                settings = {"public_rows": entry.public_rows, "epochs": entry.epochs}
                run = Run(entry.kind, name, "", settings, method, {"epsilon": epsilon}, seed)
                yield Job(run, functools.partial(_perform, run, read))


def columns(record: Record) -> dict[str, Any]:
    return {"epsilon": record.run.options["epsilon"]}


def sections(records: Sequence[Record]) -> list[Section]:
    epsilons = sorted({r.run.options["epsilon"] for r in records}, key=lambda e: -(e or np.inf))
    rows = []
    for dataset in dict.fromkeys(record.run.dataset for record in records):
        for method, label in _LABELS.items():
            own = [r for r in records if (r.run.dataset, r.run.method) == (dataset, method)]
            if own:
                is_auc = own[0].result.metric == "auc"
                what = f"{dataset}, {'AUC' if is_auc else 'accuracy (%)'}"
                seeds = str(len({record.run.seed for record in own}))
                rows.append([what, label, seeds, *(_cell(own, each, is_auc) for each in epsilons)])
    header = ["data", "model", "seeds", *(f"ε = {e:g}" if e else "no noise" for e in epsilons)]
    caption = "On held-out rows of all sites: the mean ± its standard error."
    return [Section("What privacy costs", [Table(header, rows, caption)])]


def _cell(records: list[Record], epsilon: float, is_auc: bool) -> str:
    scores = [r.result.score or 0 for r in records if r.run.options["epsilon"] == epsilon]
    if not scores:
        return "–"
    return mean_and_error(scores) if is_auc else mean_and_error([100 * s for s in scores], 1)


def _read(dataset: str, context: Context) -> "ks.data.Dataset":
    """All rows, with their sites as groups. Those of PACS are its frozen backbone's features."""
    if dataset == "hospitals":
        nominal = "cp", "restecg", "slope", "thal"
        entry = hospitals.Entry(kind="hospitals", datasets=(), nominal=nominal)
        table = hospitals.read(entry, _FILES[dataset], context)
        return ks.data.load(table, entry.target, entry.by, nominal=nominal)
    if dataset == "gas" and not context.made_up:
        return ks.data.load(context.path(_FILES[dataset]), "gas", "batch")
    from .backbones import tasks

    task = tasks.prepare("pacs", None if context.made_up else context.path(_FILES[dataset])).frozen
    x, y = tasks.joined(task.fragments)
    groups = np.repeat(np.arange(len(task.fragments)), [len(y) for _, y in task.fragments])
    names = [tuple(map(str, range(n))) for n in (task.classes, len(task.fragments))]
    return ks.data.Dataset(dataset, x, y, (), names[0], groups, group_names=names[1])


def _perform(run: Run, read: Any, hardware: Hardware) -> Result:
    with warnings.catch_warnings(action="ignore"):
        data, epsilon = read(), run.options["epsilon"] or None
        order = np.random.default_rng(run.seed).permutation(len(data.x))
        edges = np.cumsum([run.settings["public_rows"], int(_TEST_SHARE * len(order))])
        public, test, rest = map(data.take, np.split(order, edges))
        start = (_on_features if "pacs" in run.dataset else _on_table)(public, run.seed)
        sites = [
            replace(rest.take(rest.groups == group), name=name, groups=None, is_read_jointly=False)
            for group, name in enumerate(data.group_names)
        ]
        if run.method == "merge":
            epochs = run.settings["epochs"]
            trained = [start.trained_on(site, epochs, epsilon=epsilon) for site in sites]
            answers = ks.merge(trained, verbose=0).predict_proba(test)
        else:
            answers = _discriminant(start, sites, run.options["epsilon"], test)
    metric = "auc" if answers.shape[1] == 2 else "accuracy"
    return Result(metric, score(metric, np.asarray(start.labelled(test).y), answers), {})


def _on_table(public: "ks.data.Dataset", seed: int) -> "ks.TabularModel":
    """The sites have agreed on every column's categories."""
    categories = {column.name: column.categories for column in public.columns if column.categories}
    return ks.TabularModel.start(public, categories=categories, seed=seed)


def _on_features(public: "ks.data.Dataset", seed: int) -> "ks.TabularModel":
    """The model that `--backbone` makes, but for a backbone that has already run."""
    import keras

    from keras_shift.tabular import defaults
    from keras_shift.tabular.backbones.network import FEATURES
    from keras_shift.tabular.backbones.pretrained import Pretrained

    coding, shape = public.coding, public.x.shape[1:]
    plain = {"logged": [False] * shape[0], "mean": [0.0] * shape[0], "scale": [10.0] * shape[0]}
    coding = replace(coding, scaler=ks.data.Scaler.from_config(coding.scaler.get_config() | plain))
    backbone = Pretrained(keras.Sequential([keras.Input(shape), keras.layers.Rescaling(10)]))
    inputs = keras.Input(shape)
    head = defaults.head(len(coding.class_names), keras.initializers.GlorotUniform(seed))
    outputs = head(keras.layers.Identity(name=FEATURES)(backbone(inputs)))
    model = ks.TabularModel(
        keras.Model(inputs, outputs, name=defaults.ON_BACKBONE),
        coding=replace(coding, unknown=(), constant=()),
        backbone="ResNet-18",
        rehearsal="moments",
        rehearsal_at=FEATURES,
        seed=seed,
    )
    model.build((None, *shape))
    model.compile(**defaults.compiling(coding, from_logits=True))
    return model


def _discriminant(
    start: "ks.TabularModel", sites: list[Any], epsilon: float, test: "ks.data.Dataset"
) -> np.ndarray:
    """The simple rival with the same information: a linear one, from the same noised sums."""
    from scipy.special import softmax

    from keras_shift.privacy import gaussians
    from keras_shift.privacy.budget import Budget

    is_scaled, classes = start.backbone is None, len(start.coding.class_names)

    def inputs(rows: "ks.data.Dataset") -> np.ndarray:
        return start.coding.scale(start.labelled(rows).x) if is_scaled else rows.x

    found = [
        gaussians.released(inputs(s), s.y, classes, Budget(epsilon, _DELTA), is_scaled=is_scaled)
        for s in sites
    ]
    rows = np.maximum(sum(each.rows for each in found), 1)
    means = sum(each.rows[:, None] * each.means for each in found) / rows[:, None]
    scatter = sum(
        each.rows.sum() * each.root.T @ each.root
        + (each.rows * (each.means - means).T) @ (each.means - means)
        for each in found
    )
    weights = np.linalg.solve(scatter / rows.sum(), means.T)
    return softmax(inputs(test) @ weights - (means * weights.T).sum(1) / 2 + np.log(rows), axis=1)
