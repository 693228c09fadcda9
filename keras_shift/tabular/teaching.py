"""Teaching a model one fragment, for as long as that fragment's own held-out rows gain by it.

The default network's linear path is solved first. The hidden layers start by adding nothing, so
they get only what a linear model leaves over, and no epoch at all if that is noise.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import keras
import numpy as np
from keras.callbacks import History

from ..compat import internals
from ..compat.workers import from_chief
from ..disclosure import FEWEST_ROWS, different_rows
from ..models.distributed_model import DistributedModel
from ..models.fisher_model import FisherModel
from ..rehearsal import Moments
from ..rehearsal.rehearser import Teacher
from . import defaults, ridge

_FOLDS = 5
_ENOUGH_HELD_OUT, _LARGEST_FOLD = 500, 4_000  # rows
_BUDGETS = 400, 1600, 6400  # steps, over all folds
_MARKS = 0, 1, 2, 3, 5, 8, 16, 32, 64, 128, 256, 512, 1024  # epochs
_WORTH_MORE_EPOCHS = 0.5  # nats, over all held-out rows
_MOST_PRODUCTS = 2**26  # rows × weights, in the linear path's problem
_STRAIN = 0.25  # the rise in the earlier sites' loss, over this site's loss
_DRAWS = 1024, 4096  # the fewest and the most


def teach(
    model: DistributedModel,
    rows: tuple[np.ndarray, ...],
    epochs: int | None = None,
    batch_size: int | None = None,
    *,
    is_rate_given: bool = False,
    **fit_arguments: Any,
) -> History:
    """Learns one fragment in place, as `TabularModel.trained_on` does.

    Args:
        model: A compiled model.
        rows: Scaled inputs, and the classes' numbers or a column of scaled values.
        epochs: If given, they are all the training, and no linear path is solved.
        batch_size: 32, or 64 for pictures, by default.
        is_rate_given: Whether the user chose the learning rate. Then none is solved either.
        **fit_arguments: Those of `fit_fragments`.
    """
    x, y = rows[:2]
    is_pretrained = model.network.name == defaults.ON_BACKBONE
    if isinstance(model, FisherModel):
        is_pretrained |= bool(model.held.cut.place)
        if not model.held.rest.marks:
            model.held.note_origin()
    defaults.start_in_secret(model.network, x, y)
    size = defaults.batch_size(x) if batch_size is None else batch_size
    is_tried = epochs is None and x.ndim == 2 and not is_pretrained
    folds = _folds(x, y, model.seed) if is_tried else []
    linear = _LinearPath.of(model) if folds and not is_rate_given else None
    errors = y if linear is None else linear.solve(x, y, folds)
    with defaults.faster_for(model.optimizer, errors) if _is_quantity(y) else nullcontext():
        if epochs is None:
            epochs = _best_epochs(model, x, y, folds, linear, size) if folds else defaults.epochs(x)
        return model.fit_fragments([rows], epochs, size, restart_optimizer=True, **fit_arguments)[0]


def _is_quantity(y: np.ndarray) -> bool:
    return y.dtype.kind == "f"


def _folds(x: np.ndarray, y: np.ndarray, seed: int | None) -> list[np.ndarray]:
    """Masks of rows to hold out in turn, with a share of each class and all copies of a row."""
    first, places = different_rows(x)
    if len(first) < FEWEST_ROWS:
        return []
    order = np.random.default_rng(seed or 0).permutation(len(first))
    if not _is_quantity(y):
        order = order[np.argsort(y[first][order], kind="stable")]
    count = max(_FOLDS, len(x) // _LARGEST_FOLD)
    fold = (np.argsort(order) % count)[places]
    return [
        fold == each for each in range(min(math.ceil(_ENOUGH_HELD_OUT * count / len(x)), count))
    ]


class _LinearPath:
    """The default network's layer from the inputs straight to the outputs."""

    def __init__(self, model: DistributedModel, layer: keras.Layer) -> None:
        self._model, self._layer = model, layer
        self._around = keras.Model(model.network.input, [layer.input, model.network.output])
        self._of_folds: list[np.ndarray] = []
        self.is_strained = False  # whether it serves this site only at the earlier ones' cost

    @classmethod
    def of(cls, model: DistributedModel) -> "_LinearPath | None":
        """None if there is none, or if only the penalty stands for earlier sites."""
        if isinstance(model, FisherModel) and model.strength and model.held.rest.marks:
            store = model.kept_for_rehearsal()
            if not (store and store.weight):
                return None
        layer = defaults.linear_layer(model.network)
        return cls(model, layer) if layer is not None and layer.trainable else None

    def solve(self, x: np.ndarray, y: np.ndarray, folds: Sequence[np.ndarray]) -> np.ndarray:
        """Sets the weights for all rows, and notes those for each fold. Gives the errors left."""
        before, secret = np.vstack(self._layer.get_weights()), defaults.secret_of(x, y, "ridge")
        most, outputs = max(_MOST_PRODUCTS // before.size, _LARGEST_FOLD), before.shape[1]
        some = secret.permutation(len(x))[:most]
        targets = y[some] if outputs == 1 else y[some, None] == np.arange(outputs)
        own = self._examples(x[some], targets, len(x))
        earlier = self._earlier(y)
        move, trials = ridge.moves(own, earlier, [fold[some] for fold in folds], secret)
        # Each worker solves on its own, and machines need not round alike.
        move, *trials = from_chief(self._model.distribute_strategy, [move, *trials])
        if earlier is not None:
            harm = earlier.loss(move)[0] - earlier.loss(0 * move)[0]
            self.is_strained = harm > _STRAIN * own.loss(move)[0] + 1
        self._of_folds = [before + each for each in trials]
        self._set(before + move)
        return own.outputs + own.x @ move - own.targets

    @contextmanager
    def without(self, fold: int) -> Iterator[None]:
        """A block in which it has not seen the rows of this fold."""
        weights = self._layer.get_weights()
        self._set(self._of_folds[fold])
        yield
        self._layer.set_weights(weights)

    def _set(self, weights: np.ndarray) -> None:
        self._layer.set_weights([weights[:-1], weights[-1]])

    def _earlier(self, y: np.ndarray) -> ridge.Examples | None:
        """Draws, labelled and weighted as rehearsal does it beside the labels `y`."""
        model = self._model
        store = model.kept_for_rehearsal() if isinstance(model, FisherModel) else None
        if store is None or not store.weight:
            return None
        worth = 1.0
        if isinstance(store, Moments):
            store, worth = store.beside(set(y.ravel().tolist()))
        count = int(np.clip(2 * store.weight, *_DRAWS))
        draws = store.draw(count, np.random.default_rng(model.seed or 0))
        with model.distribute_strategy.scope():  # a copy has not yet paired losses with outputs
            internals.build_for(model, store.form.symbolic())
        targets, outputs = Teacher(model).labels(draws, store.form)[0], self._layer.units
        if outputs > 1 and draws.labels is not None:
            targets = targets.reshape(-1, 1) == np.arange(outputs)
        return self._examples(
            draws.inputs[0], targets, store.weight * worth * max(model.strength, 1)
        )

    def _examples(self, x: np.ndarray, targets: np.ndarray, rows: float) -> ridge.Examples:
        inputs, outputs = (np.asarray(each, float) for each in self._around(x))
        ones = np.ones(len(x))
        return ridge.Examples(np.c_[inputs, ones], outputs, targets * 1.0, ones * rows / len(x))


def _best_epochs(
    model: DistributedModel,
    x: np.ndarray,
    y: np.ndarray,
    folds: Sequence[np.ndarray],
    linear: _LinearPath | None,
    batch_size: int,
) -> int:
    """Trains without each fold, and again for longer while the held-out loss is still falling."""
    held_out = sum(fold.sum() for fold in folds)
    steps, marks = math.ceil((~folds[0]).sum() / batch_size) * len(folds), [0]
    # The hidden layers must then reconcile the sites, which starts with a long plateau.
    for budget in _BUDGETS[-1:] if linear and linear.is_strained else _BUDGETS:
        longer = [mark for mark in _MARKS if mark <= max(math.sqrt(2) * budget / steps, 3)]
        if longer == marks:
            continue
        marks, losses = longer, np.zeros(len(longer))
        for number, fold in enumerate(folds):
            with linear.without(number) if linear else nullcontext(), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # what holds for the real run, that will say
                tried = model.tried((x[~fold], y[~fold]), (x[fold], y[fold]), marks, batch_size)
            losses += np.array(tried) * fold.sum()
        if _is_quantity(y):
            losses = ridge.surprise(losses, held_out)
        if linear is None:  # nothing has been learned yet
            losses[0] = np.inf
        if losses[-1] > losses[:-1].min() - _WORTH_MORE_EPOCHS / 2:
            break
    return marks[np.argmax(losses <= losses.min() + _WORTH_MORE_EPOCHS)]
