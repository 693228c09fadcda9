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
from ...rehearsal.rehearser import Teacher, rehearsal_loss
from ...rehearsal.store import apportioned
from ...training.checks import check_weights
from ...training.compiled_loop import MAX_BYTES, CompiledLoop
from ...training.fit_data import ArrayData
from ..fisher_model import FisherModel
from ..memory import Memory
from .site import Site

_DRAWS, _BATCH_SIZE, _STEPS = 20_000, 64, 1000  # about three epochs
_RATE = 2e-3  # Adam's first
_STAGES = 10  # of the progress bar


def distilled(
    network: keras.Layer, sites: Sequence[Site], posterior: Posterior, verbose: int | str
) -> list[np.ndarray]:
    """The weights of a copy of `network`, trained on draws and held by the penalty `posterior`."""
    like = sites[0].model
    student = like.around(Copier()(network), Memory(Posterior()))
    rng = np.random.default_rng(like.seed or 0)
    if verbose:
        print("Rehearsing what they kept", flush=True)
    progress = keras.utils.Progbar(_STAGES, verbose=int(bool(verbose)), unit_name="stage")

    store = next(site.memory.store for site in sites if site.memory.store)
    form, has_true_labels = store.form, store.kind == "rows"
    internals.build_for(student, form.symbolic())
    data = _labelled_draws(student, sites, rng)
    student.network.set_weights(network.get_weights())

    weights = Weights(student.network)
    held = posterior.map(tf.constant)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(_RATE, _STEPS))
    if student.dtype_policy.name == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(student.trainable_weights)
    strength = 1 / posterior.rows

    def step(batch: Tree) -> Logs:
        with tf.GradientTape() as tape:
            y_pred = student(form.packed(batch[0]), training=True)
            loss = rehearsal_loss(student, y_pred, batch[1], form if has_true_labels else None)
            scaled = optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, student.trainable_weights, unconnected_gradients="zero")
        pulls = weights.gradients(held.quadratic(weights.values(held.shapes), like.damping)[1])
        gradients = [
            tf.convert_to_tensor(g) + tf.cast(optimizer.scale_loss(strength * pulls[key]), g.dtype)
            for key, g in zip(weights.trainable, gradients, strict=True)
        ]
        optimizer.apply(gradients, student.trainable_weights)
        return {"loss": loss}

    run = CompiledLoop(student, step).bind(data, _BATCH_SIZE)
    epochs = _STEPS * _BATCH_SIZE // data.rows + 1
    order = np.concatenate([rng.permutation(data.rows) for _ in range(epochs)])
    for rows in np.split(order[: _STEPS * _BATCH_SIZE], _STAGES):
        loss = run(rows[None])["loss"][0]
        progress.add(1, [("loss", loss)])
    check_weights(student, {"loss": loss})
    return student.network.get_weights()


def _labelled_draws(
    student: FisherModel, sites: Sequence[Site], rng: np.random.Generator
) -> ArrayData:
    """Draws from every site, by its rows. `student` takes each site's weights to label them."""
    kept = [(site, site.memory.store) for site in sites if site.memory.store]
    teacher, parts = Teacher(student), []
    count = min(_DRAWS, max(MAX_BYTES // teacher.bytes_per_draw(kept[0][1]), _BATCH_SIZE))
    counts = apportioned(np.array([store.weight for _, store in kept]), count, rng)
    for (site, store), rows in zip(kept, counts, strict=True):
        if rows:
            draws = store.draw(rows, rng)
            student.network.set_weights(site.model.network.get_weights())
            parts.append((tuple(draws.inputs), tuple(teacher.labels(draws, store.form))))
    inputs, labels = keras.tree.map_structure(lambda *leaves: np.concatenate(leaves), *parts)
    return ArrayData(inputs, labels, None)
