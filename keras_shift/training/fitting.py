"""Training on one fragment of a sequence: in the compiled loop where it can be, else by `fit`."""

import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from . import compiled_loop
from .checks import check_weights
from .rows import ArrayFragment, Fragment, packed
from .shuffling import OrderedBatches, epoch_orders

if TYPE_CHECKING:
    from ..models.distributed_model import DistributedModel

FIT_SIGNATURE = inspect.signature(keras.Model.fit)
_ROWS_PER_CALL = 2**18  # bounds the row orders held at once, and the wait for Ctrl-C


@dataclass(frozen=True)
class FitSettings:
    """The arguments of `fit` that `fit_fragments` uses for every fragment."""

    epochs: int
    batch_size: int
    verbose: int | str
    shuffle: bool = True
    validation: Fragment | None = None
    validation_split: float = 0.0
    validation_freq: int | list[int] = 1
    validation_batch_size: int | None = None
    others: dict[str, Any] = field(default_factory=dict)
    """Arguments that only `fit` itself can honour, such as callbacks."""

    def hold_out(self, fragment: Fragment) -> tuple[Fragment, "FitSettings"]:
        """Apply `validation_split`: the rows to train on, and settings that use the rest."""
        if not self.validation_split or self.validation is not None:
            return fragment, self
        if not isinstance(fragment, ArrayFragment):
            raise ValueError("`validation_split` needs arrays. Pass `validation_data` instead.")
        training, validation = fragment.split(self.validation_split)
        return training, replace(self, validation=validation)

    def validates_after(self, epochs: int) -> bool:
        if self.validation is None:
            return False
        if isinstance(self.validation_freq, int):
            return epochs % self.validation_freq == 0
        return epochs in self.validation_freq


def train(
    model: "DistributedModel", fragment: Fragment, settings: FitSettings, rng: np.random.Generator
) -> keras.callbacks.History:
    """Train on `fragment`. Both ways of doing so see the same batches, drawn from `rng`."""
    validation = settings.validation
    arguments = {**fragment.fit_arguments, "shuffle": settings.shuffle, **settings.others}
    if isinstance(fragment, ArrayFragment):
        orders = epoch_orders(fragment.rows, rng if settings.shuffle else None)
        in_memory = [fragment] if validation is None else [fragment, validation]
        if not settings.others and all(_can_loop(model, part) for part in in_memory):
            return _train_in_loop(model, fragment, settings, orders)
        batches = OrderedBatches(fragment, settings.batch_size, orders)
        callbacks = [batches, *settings.others.get("callbacks", ())]
        arguments = {**settings.others, "x": batches.dataset, "callbacks": callbacks}
    if isinstance(validation, ArrayFragment):
        arguments["validation_data"] = packed(validation.arrays)
        arguments["validation_batch_size"] = settings.validation_batch_size or settings.batch_size
    elif validation is not None:
        arguments["validation_data"] = validation.fit_arguments["x"]
    if not isinstance(arguments["x"], keras.utils.PyDataset):
        arguments["shuffle"] = False  # the order is the dataset's own
    return model._keras_fit(
        **arguments,
        epochs=settings.epochs,
        verbose=settings.verbose,
        validation_freq=settings.validation_freq,
    )


def validate(model: "DistributedModel", settings: FitSettings) -> dict[str, Any]:
    """The loss and metrics on the validation data."""
    validation = settings.validation
    assert validation is not None
    batch_size = settings.validation_batch_size or settings.batch_size
    if isinstance(validation, ArrayFragment) and _can_loop(model, validation):
        run = model._loop("test_step").bind(validation, batch_size)
        return {k: v[0].tolist() for k, v in run(np.arange(validation.rows)[None]).items()}
    data = {k: v for k, v in validation.fit_arguments.items() if k != "class_weight"}
    steps = settings.others.get("validation_steps")
    return model.evaluate(**data, batch_size=batch_size, steps=steps, verbose=0, return_dict=True)


def _can_loop(model: "DistributedModel", fragment: Fragment) -> bool:
    return (
        isinstance(fragment, ArrayFragment)
        and compiled_loop.fits(fragment)
        and not model.run_eagerly
        and model.distribute_strategy.num_replicas_in_sync == 1
    )


def _train_in_loop(
    model: "DistributedModel",
    fragment: ArrayFragment,
    settings: FitSettings,
    orders: Iterator[np.ndarray],
) -> keras.callbacks.History:
    history = keras.callbacks.History()
    history.set_model(model)
    history.set_params({"epochs": settings.epochs, "verbose": settings.verbose})
    history.on_train_begin()
    verbose = 1 if settings.verbose == "auto" else settings.verbose
    progress = keras.utils.Progbar(settings.epochs, verbose=verbose, unit_name="epoch")
    run = model._loop("train_step").bind(fragment, settings.batch_size)

    most = 1 if verbose else max(1, _ROWS_PER_CALL // fragment.rows)
    done = 0
    while done < settings.epochs:
        last = min(done + most, settings.epochs)
        last = next((e for e in range(done + 1, last) if settings.validates_after(e)), last)
        columns = run(np.stack(list(itertools.islice(orders, last - done))))
        epochs = zip(*(column.tolist() for column in columns.values()), strict=True)
        for epoch, row in enumerate(epochs, done):
            logs = dict(zip(columns, row, strict=True))
            if epoch + 1 == last:
                check_weights(model, logs)
                if settings.validates_after(last):
                    logs |= {f"val_{k}": v for k, v in validate(model, settings).items()}
            history.on_epoch_end(epoch, logs)
        done = last
        if verbose:
            progress.stateful_metrics.update(logs)
            progress.update(done, list(logs.items()))
    if settings.epochs:
        model.optimizer.finalize_variable_values(model.trainable_weights)
    return history
