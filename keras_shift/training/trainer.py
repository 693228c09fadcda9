"""Training a compiled model on one fragment: in the compiled loop if possible, else by `fit`."""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.callbacks import History

from ..aliases import Batch, Logs
from ..compat import internals
from ..compat.shares import for_keras
from ..compat.specs import map_arrays
from ..compat.split_batch import SplitBatch, rows_of
from ..compat.strategies import BatchSize
from ..compat.workers import from_chief
from . import checks, compiled_loop
from .checks import BadDataError, DivergenceError
from .compiled_loop import CompiledLoop, Epochs
from .divergence import DivergenceCheck, advice_on_scale
from .fit_data import EMPTY, ArrayData, FitData, ShardedData
from .optimizers import OptimizerControl
from .settings import FitSettings, listed
from .shuffling import OrderedBatches, epoch_orders, shuffled_alike

_ROWS_PER_CALL = 2**18  # bounds the row orders held at once, and the wait for Ctrl-C


class Trainer:
    """All that is derived from one `compile` of a model. Making it creates the model's variables.

    Args:
        model: A compiled Keras model.
        network: The network that it wraps.
        control, size: The model's.
        example: Data like that which is to come.

    Attributes:
        batch: The shapes and dtypes of a batch.
        outputs: The network's symbolic outputs for it.
        variant: Set by a model whose `train_step` traces in several ways. Each has its own loop.
        callbacks: Set by a model that needs some of its own in Keras's `fit`.
    """

    def __init__(
        self,
        model: keras.Model,
        network: keras.Layer,
        control: OptimizerControl,
        size: BatchSize,
        example: FitData,
    ) -> None:
        self._model, self._network, self._control, self._size = model, network, control, size
        self._loops: dict[tuple[str, Hashable], CompiledLoop] = {}
        self.variant: Hashable = None
        self.callbacks: list[keras.callbacks.Callback] = []
        self.batch = example.spec
        checks.check_steps(model, network)
        if isinstance(example, ArrayData):
            checks.check_words(network, example.arrays, model.loss)
        symbolic = map_arrays(lambda spec: keras.KerasTensor(spec.shape, spec.dtype), self.batch)
        with model.distribute_strategy.scope():
            self.outputs = network(symbolic[0])
            if not model.built:
                model.build(map_arrays(lambda tensor: tensor.shape, symbolic[0]))
            checks.check_network(network, model.distribute_strategy)
            internals.build_for(model, symbolic)
        checks.check_optimizer(model)
        self._made_for = self._configuration()
        self._divergence = DivergenceCheck(model, network)

    def _configuration(self) -> list[Any]:
        return [internals.loss_tracker(self._model), *self._model.trainable_weights]

    @property
    def is_outdated(self) -> bool:
        """Whether the model has been compiled again, or has other trainable weights."""
        return list(map(id, self._configuration())) != list(map(id, self._made_for))

    def retrace(self) -> None:
        """Drop the compiled training code, after a change to something that is frozen in it."""
        self._loops = {key: loop for key, loop in self._loops.items() if key[0] == "test"}

    # Checking rows

    def check(self, fragment: FitData, most_batches: int = 0) -> None:
        """Refuse bad rows. Of a stream that may never end, read only `most_batches`."""
        if isinstance(fragment, ArrayData):
            self.check_batch(fragment.arrays, 0)
        elif not fragment.ends or fragment.rows is None:  # else it has been read before
            most = None if fragment.ends else most_batches
            count = sum(1 for _ in self.checked(itertools.islice(fragment.batches(), most)))
            if fragment.ends and count == 0:
                raise BadDataError(EMPTY)

    def checked(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        rows = 0
        for batch in batches:
            if not isinstance(batch, SplitBatch):  # whose parts were checked as they were read
                self.check_batch(batch, rows)
            rows += rows_of(batch)
            yield batch

    def check_batch(self, batch: Batch, first_row: int) -> None:
        checks.check_words(self._network, batch, self._model.loss)
        checks.check_batch(self._model, batch, self.outputs, first_row)

    @contextlib.contextmanager
    def explaining(self, fragment: FitData) -> Iterator[None]:
        """If the block fails, look for the cause in the rows, which may not have been read yet."""
        optimizer = self._model.optimizer
        first_step = int(optimizer.iterations.numpy())
        try:
            yield
        except (DivergenceError, tf.errors.InvalidArgumentError) as error:
            steps = int(optimizer.iterations.numpy()) - first_step
            if not isinstance(fragment, ShardedData):  # the other workers may not have failed
                self.check(fragment, most_batches=steps + self._model.steps_per_execution)
            if isinstance(error, DivergenceError) and (advice := advice_on_scale(fragment)):
                raise DivergenceError(advice) from error
            raise

    # Training

    def train(
        self,
        fragment: FitData,
        data: FitData,
        settings: FitSettings,
        rng: np.random.Generator,
        earlier_loss: Callable[[], float] | None,
    ) -> History:
        """Train for `fit_fragments`. Both ways of doing so see the same batches, drawn from `rng`.

        Args:
            fragment, data: The rows, and the same as `train_step` takes them.
            earlier_loss: How far the earlier fragments' mean loss has risen, if there are any.
        """
        arguments = data.fit_arguments | settings.for_keras()
        train = partial(self._keras_fit, arguments)
        if isinstance(data, ArrayData):
            orders = epoch_orders(data.rows, rng if settings.shuffle else None)
            parts = [data] if settings.validation is None else [data, settings.validation]
            if not settings.others and not settings.callbacks and all(map(self._can_loop, parts)):
                train = partial(self._train_in_loop, data, settings, orders)
            else:
                arguments |= OrderedBatches(data, settings.batch_size, orders).in_place_of(
                    arguments
                )
        if not isinstance(arguments["x"], keras.utils.PyDataset):
            arguments["shuffle"] = False  # the order is the dataset's own
        size = settings.batch_size
        with self.explaining(fragment), self._size.during(fragment.fit_arguments["x"], size):
            return self._divergence.run(train, fragment, size, earlier_loss)

    def fit(
        self,
        fragment: FitData,
        data: FitData,
        arguments: dict[str, Any],
        rng: np.random.Generator | None,
        earlier_loss: Callable[[], float] | None,
    ) -> History:
        """Train for `fit`, as Keras does. With an `rng`, the call stands in for `train`."""
        arguments, size = arguments | data.fit_arguments, arguments.get("batch_size") or 32
        if isinstance(arguments["x"], tf.data.Dataset):
            arguments.setdefault("shuffle", False)  # spares a warning about the default
        elif isinstance(data, ArrayData) and arguments.get("shuffle", True):
            arguments = shuffled_alike(self._model.distribute_strategy, data, arguments, rng)
        train = partial(self._keras_fit, arguments)
        # Outside XLA, dropout would draw other masks than it does in Keras's own `fit`.
        is_random = len(self._network.variables) > len(self._network.weights)
        sized = self._size.during(fragment.fit_arguments["x"], size)
        with self.explaining(fragment), contextlib.nullcontext() if is_random else sized:
            if earlier_loss is None and rng is None:  # as in Keras, a first `fit` may end anywhere
                return train()
            return self._divergence.run(train, fragment, size, earlier_loss)

    def _keras_fit(self, arguments: dict[str, Any]) -> History:
        strategy, callbacks = self._model.distribute_strategy, arguments.get("callbacks")
        if self.callbacks or not isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = [checks.EpochGuard(), *self.callbacks, *listed(callbacks)]
        validation = for_keras(arguments.get("validation_data"), strategy)
        with self._control.noting_the_rate():
            history = keras.Model.fit(
                self._model, **arguments | {"callbacks": callbacks, "validation_data": validation}
            )
        if strategy.num_replicas_in_sync > 1:
            # Each replica has kept moving statistics of its own, and only the first's are saved.
            statistics = self._network.non_trainable_weights
            for weight, value in zip(statistics, from_chief(strategy, statistics), strict=True):
                weight.assign(value)
        return history

    def validate(self, settings: FitSettings) -> Logs:
        """The loss and metrics on the validation data."""
        validation = settings.validation
        assert validation is not None
        batch_size = settings.validation_batch_size or settings.batch_size
        if isinstance(validation, ArrayData) and self._can_loop(validation):
            run = self._loop("test", validation, batch_size)
            return {k: v[0].tolist() for k, v in run(np.arange(validation.rows)[None]).items()}
        data = {k: v for k, v in validation.fit_arguments.items() if k != "class_weight"}
        steps = settings.others.get("validation_steps")
        return self._model.evaluate(
            **data, batch_size=batch_size, steps=steps, verbose=0, return_dict=True
        )

    def _loop(self, kind: str, data: ArrayData, batch_size: int) -> Epochs:
        step = getattr(self._model, f"{kind}_step")
        key = kind, self.variant if kind == "train" else None
        return self._loops.setdefault(key, CompiledLoop(self._model, step)).bind(data, batch_size)

    def _can_loop(self, fragment: FitData) -> bool:
        return (
            isinstance(fragment, ArrayData)
            and compiled_loop.fits(fragment)
            and not self._model.run_eagerly
            and self._model.distribute_strategy.num_replicas_in_sync == 1
            and not tf.distribute.has_strategy()  # inside a scope, only `strategy.run` may step
        )

    def _train_in_loop(
        self, fragment: ArrayData, settings: FitSettings, orders: Iterator[np.ndarray]
    ) -> History:
        model = self._model
        history = History()
        history.set_model(model)
        history.set_params({"epochs": settings.epochs, "verbose": settings.verbose})
        history.on_train_begin()
        verbose = 1 if settings.verbose == "auto" else settings.verbose
        progress = keras.utils.Progbar(settings.epochs, verbose=verbose, unit_name="epoch")
        run = self._loop("train", fragment, settings.batch_size)

        most = 1 if verbose else max(1, _ROWS_PER_CALL // fragment.rows)
        done = 0
        while done < settings.epochs:
            last = min(done + most, settings.epochs)
            last = next((e for e in range(done + 1, last) if settings.validates_after(e)), last)
            columns = run(np.stack(list(itertools.islice(orders, last - done))))
            logs = {name: column[-1].tolist() for name, column in columns.items()}
            checks.check_weights(model, logs)
            if settings.validates_after(last):
                logs |= {f"val_{k}": v for k, v in self.validate(settings).items()}
            history.epoch.extend(range(done, last - 1))
            for name, column in columns.items():
                history.history.setdefault(name, []).extend(column[:-1].tolist())
            history.on_epoch_end(last - 1, logs)
            done = last
            if verbose:
                progress.stateful_metrics.update(logs)
                progress.update(done, list(logs.items()))
        if settings.epochs:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        return history
