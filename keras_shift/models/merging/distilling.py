"""Training the merged network on what the sites kept, with each site's model as the teacher."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from ...aliases import Logs, Tree
from ...compat import internals
from ...compat.copying import Copier
from ...fisher.posterior import Posterior
from ...fisher.weights import Weights
from ...rehearsal import Store
from ...rehearsal.rehearser import Teacher, rehearsal_loss
from ...rehearsal.store import apportioned
from ...states import checksum
from ...training.checks import check_weights
from ...training.compiled_loop import MAX_BYTES, CompiledLoop
from ...training.fit_data import ArrayData
from ...training.identity import digest, network_digest
from ...training.optimizers import OptimizerControl
from ..fisher_model import FisherModel
from ..memory import Memory
from ..objective import Objective
from .site import Site

_DRAWS, _BATCH_SIZE, _STEPS = 20_000, 64, 1000  # about three epochs
_RATE = 2e-3  # Adam's first
_STAGES = 10  # of the progress bar


class _Student:
    """A copy of a model that descends its own objective, on draws alone."""

    def __init__(self, like: FisherModel, network: keras.Layer, store: Store) -> None:
        self.model = model = like.around(Copier()(network), Memory(Posterior()), strength=1.0)
        optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(_RATE, _STEPS))
        is_scaled = model.dtype_policy.name == "mixed_float16"
        model.optimizer = keras.optimizers.LossScaleOptimizer(optimizer) if is_scaled else optimizer
        internals.build_for(model, store.form.symbolic())
        self._form, self._has_true_labels = store.form, store.kind == "rows"
        self._objective = Objective(model, model.held.penalty, model.damping)
        self._control = OptimizerControl(model)
        self.teacher, self.loop = Teacher(model), CompiledLoop(model, self._step)

    def _step(self, batch: Tree) -> Logs:
        (inputs, labels), form = batch, self._form
        with tf.GradientTape() as tape:
            y_pred = self.model(form.packed(inputs), training=True)
            loss = rehearsal_loss(
                self.model, y_pred, labels, form if self._has_true_labels else None
            )
        self._objective.descend(tape, loss)
        return {"loss": loss}

    def start(self, network: keras.Layer, posterior: Posterior) -> None:
        """Become `network`, with the penalty of `posterior` as a mean over its rows."""
        for own, given in zip(self.model.network.variables, network.variables, strict=True):
            own.assign(given.numpy())
        self.model.held.penalty.write(posterior)
        self.model.held.penalty.rows.assign(posterior.rows)
        self._control.restart()


# Tracing takes longer than training a small network does, so a merge like the last reuses its code.
_latest: dict[int, _Student] = {}


def distilled(
    network: keras.Layer, sites: Sequence[Site], posterior: Posterior, verbose: int | str
) -> list[np.ndarray]:
    """The weights of a copy of `network`, trained on draws and held by the penalty `posterior`."""
    like, store = sites[0].model, next(site.memory.store for site in sites if site.memory.store)
    key = _all_that_is_traced(like, network, store, posterior)
    student = _latest.pop(key, None) or _Student(like, network, store)
    rng = np.random.default_rng(like.seed or 0)
    if verbose:
        print("Rehearsing what they kept", flush=True)
    progress = keras.utils.Progbar(_STAGES, verbose=int(bool(verbose)), unit_name="stage")

    data = _labelled_draws(student, sites, rng)
    student.start(network, posterior)
    run = student.loop.bind(data, _BATCH_SIZE)
    epochs = _STEPS * _BATCH_SIZE // data.rows + 1
    order = np.concatenate([rng.permutation(data.rows) for _ in range(epochs)])
    for rows in np.split(order[: _STEPS * _BATCH_SIZE], _STAGES):
        loss = run(rows[None])["loss"][0]
        progress.add(1, [("loss", loss)])
    check_weights(student.model, {"loss": loss})
    weights = student.model.network.get_weights()
    _latest.clear()
    _latest[key] = student
    return weights


def _all_that_is_traced(
    like: FisherModel, network: keras.Layer, store: Store, posterior: Posterior
) -> int:
    """A digest. Frozen weights and vocabularies count, since layers may trace them as constants."""
    weights, layers = Weights(network).variables, internals.all_layers(network)
    frozen = checksum(w.numpy() for key, w in weights.items() if key not in posterior.anchor)
    words = [checksum([x.get_vocabulary()]) for x in layers if hasattr(x, "get_vocabulary")]
    compiled = internals.compile_arguments(like)
    model = [id(type(like)), compiled["loss"], compiled["loss_weights"], like.jit_compile]
    memory = [
        like.damping,
        store.kind,
        str(store.form),
        str(posterior.layout),
        list(posterior.anchor),
    ]
    return digest([network_digest(network), frozen, words, model, memory])


def _labelled_draws(
    student: _Student, sites: Sequence[Site], rng: np.random.Generator
) -> ArrayData:
    """Draws from every site, by its rows. `student` takes each site's weights to label them."""
    kept = [(site, site.memory.store) for site in sites if site.memory.store]
    teacher, parts = student.teacher, []
    count = min(_DRAWS, max(MAX_BYTES // teacher.bytes_per_draw(kept[0][1]), _BATCH_SIZE))
    counts = apportioned(np.array([store.weight for _, store in kept]), count, rng)
    for (site, store), rows in zip(kept, counts, strict=True):
        if rows:
            draws = store.draw(rows, rng)
            student.model.network.set_weights(site.model.network.get_weights())
            parts.append((tuple(draws.inputs), tuple(teacher.labels(draws, store.form))))
    inputs, labels = keras.tree.map_structure(lambda *leaves: np.concatenate(leaves), *parts)
    return ArrayData(inputs, labels, None)
