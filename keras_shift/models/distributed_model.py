"""The base of the package's models: a network that trains the same under any strategy."""

import contextlib
import os
import random
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.callbacks import History

from ..aliases import Logs, State, Tree
from ..compat import internals
from ..compat.shares import ShareError, for_keras
from ..compat.variables import value_of
from ..compat.workers import from_chief
from ..states import checksum
from ..training.checks import BadDataError, DivergenceError, EpochGuard, check_columns, check_steps
from ..training.fit_data import ArrayData, FitData, ShardedData, as_data
from ..training.identity import digest, network_digest
from ..training.learner import Learner, undone_on
from ..training.optimizers import OptimizerControl
from ..training.progress import Bookmark
from ..training.sequence import FragmentSequence
from ..training.settings import FIT_SIGNATURE, FitSettings, listed
from ..training.shuffling import shuffled_alike
from ..training.strength_search import StrengthSearch
from ..training.trainer import Trainer
from .stateful_model import StatefulModel

_FAILURES = BadDataError, DivergenceError, ShareError, tf.errors.InvalidArgumentError


@keras.saving.register_keras_serializable(package="keras_shift")
class DistributedModel(StatefulModel):
    """Trains a network as stock Keras does, with the same result on any number of replicas.

    It works under `MirroredStrategy` and `MultiWorkerMirroredStrategy`, where every worker passes
    the same data and `batch_size` is the global one, or each reads its own share of a dataset from
    `strategy.distribute_datasets_from_function`. Its `fit_fragments` carries the network through
    parts of the data in turn, and does nothing against forgetting. That makes it the baseline for
    `FisherModel`.

    Args:
        network: Any Keras model. It is trained in place and stays available as `model.network`.
        seed: Fixes the shuffling and dropout of `fit_fragments`, together with the number of
            fragments seen. Without one, the model draws a seed for its shuffling, and keeps that.

    Example:

    >>> network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    >>> model = DistributedModel(network)
    >>> model.compile(optimizer="sgd", loss="mse")
    >>> history = model.fit(np.ones((8, 3)), np.ones(8), verbose=0)
    """

    def __init__(self, network: keras.Model, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(network, seed, **kwargs)
        self._present_trainer: Trainer | None = None
        self._present_control: OptimizerControl | None = None
        self._bookmark = Bookmark()
        self._columns: tuple[str, ...] = ()

    def fit(self, *args: Any, **kwargs: Any) -> History:
        """Train as `keras.Model.fit` does, with the same arguments.

        Raises:
            ValueError: For no rows, NaN, a label out of range, or training that diverges. The
                model is then as it was before the call.
        """
        extras = {k: kwargs.pop(k) for k in list(kwargs) if k not in FIT_SIGNATURE.parameters}
        arguments = FIT_SIGNATURE.bind(self, *args, **kwargs).arguments
        del arguments["self"]
        names = "x", "y", "sample_weight", "class_weight"
        fragment = as_data(*(arguments.pop(name, None) for name in names))
        self._prepare(fragment)
        if isinstance(fragment, ArrayData):
            self._trainer.check(fragment)
            if arguments.get("validation_split") and arguments.get("validation_data") is None:
                fragment, held_out = fragment.split(arguments.pop("validation_split"))
                arguments["validation_data"] = held_out.arrays
        else:
            fragment.is_read_in_steps = arguments.get("steps_per_epoch") is not None
        batch_size = arguments.get("batch_size") or 32
        # Outside XLA, dropout would draw other masks than it does in Keras's own `fit`.
        is_random = len(self.network.variables) > len(self.network.weights)
        with (
            undone_on(_FAILURES, self._state, self._restore),
            self._trainer.explaining(fragment),
            contextlib.nullcontext() if is_random else self._in_batches(fragment, batch_size),
        ):
            data = self._start_fit(fragment, batch_size, arguments.get("epochs", 1), **extras)
            arguments |= data.fit_arguments
            if isinstance(arguments["x"], tf.data.Dataset):
                arguments.setdefault("shuffle", False)  # spares a warning about the default
            elif isinstance(data, ArrayData) and arguments.get("shuffle", True):
                arguments = shuffled_alike(self.distribute_strategy, data, arguments)
            if not self._seen:  # as in Keras, a first `fit` may end wherever it likes
                return self._keras_fit(**arguments)
            return self._trainer.divergence.run(
                lambda: self._keras_fit(**arguments),
                fragment,
                batch_size,
                self._earlier_loss,
                is_first=False,
            )

    def fit_fragments(
        self,
        fragments: Iterable[Any],
        epochs: int = 1,
        batch_size: int | None = None,
        *,
        rounds: int = 1,
        restart_optimizer: bool = False,
        backup_dir: str | os.PathLike[str] | None = None,
        verbose: int | str = "auto",
        **fit_arguments: Any,
    ) -> list[History]:
        """Train on one fragment after another, holding only one at a time.

        Each fragment starts at the learning rate that the first had, whatever callbacks did to it.

        Args:
            fragments: Any iterable of `(x, y)`, `(x, y, sample_weight)` or datasets of batches.
            epochs: Epochs on each fragment.
            batch_size: The global batch size for arrays; 32 by default.
            rounds: How often to go through the fragments. Above 1 they must be re-iterable.
            restart_optimizer: Give each fragment a fresh optimizer, and so a learning rate schedule
                from its start.
            backup_dir: A folder that receives the state after each fragment. The same call,
                repeated after a kill, skips the finished fragments and ends with the same weights.
            verbose: 0 for silence; otherwise as in `fit`.
            **fit_arguments: Passed to `fit`: `validation_data`, `callbacks` and so on.

        Returns:
            One `History` per fragment and round.

        Raises:
            ValueError: For a fragment that `fit` refuses. As after Ctrl-C, the model keeps the
                earlier fragments and nothing of this one.
        """
        settings = FitSettings.of(epochs, batch_size, verbose, **fit_arguments)
        settings = replace(settings, restart_optimizer=restart_optimizer)
        return self._run(fragments, self._learner(), settings, rounds, backup_dir)

    def reset(self) -> None:
        """Forget all fragments and the optimizer's state, but keep the compiled code.

        The network's weights stay as they are. Set new ones to start another run at no cost.
        """
        self._fragments_seen.assign(0)
        self._columns = ()
        if self.compiled:
            self._control.restart()

    def train_on_batch(self, x: Tree, y: Tree = None, *args: Any, **kwargs: Any) -> Any:
        self._prepare_step(as_data(x, y))
        return super().train_on_batch(x, y, *args, **kwargs)

    def make_test_function(self, force: bool = False) -> None:
        check_steps(self, self.network)
        super().make_test_function(force)

    # What a method adds

    def _prepare(self, example: FitData) -> None:
        """Create all variables, in the strategy's scope, before any step is traced."""
        if not self.compiled:
            raise ValueError("Call `compile()` first: the model has no loss yet.")
        if self._present_trainer is None or self._present_trainer.is_outdated:
            self._present_trainer = Trainer(
                self, self.network, self._keras_fit, example, self._allows_padding()
            )
            self.train_function = None
        if isinstance(example, ArrayData) and example.columns:
            check_columns(example.columns, tuple(self._columns))
            self._columns = example.columns
        if isinstance(example, ShardedData):
            example.shares.require(self.distribute_strategy)
            example.check = self._trainer.check_batch

    def _allows_padding(self) -> bool:
        """Whether the method uses a batch's rows only through the loss and the metrics."""
        return True

    def _prepare_step(self, batch: FitData) -> None:
        """Get ready for a step in the user's own loop."""
        self._prepare(batch)

    def _start_fit(self, fragment: FitData, batch_size: int, epochs: int, **extras: Any) -> FitData:
        """Get ready to train on `fragment`, and return the data that `train_step` should get.

        `extras` are the arguments of `fit` or `fit_fragments` that Keras does not know.
        """
        if extras:
            raise TypeError(f"Unknown arguments: {', '.join(extras)}")
        if self._seen:
            self._control.warn_of_a_spent_schedule(epochs * -(-(fragment.rows or 1) // batch_size))
        return fragment

    def _earlier_loss(self) -> float:
        """How far the earlier fragments' mean loss is known to have risen."""
        return 0.0

    def _conclude(self, fragment: FitData) -> None:
        self._control.restore_rate()
        self._fragments_seen.assign_add(1)

    # The learner that `fit_fragments` drives

    def _run(
        self,
        fragments: Iterable[Any],
        learner: Learner,
        settings: FitSettings,
        rounds: int,
        backup_dir: str | os.PathLike[str] | None,
        search: StrengthSearch | None = None,
    ) -> list[History]:
        if not self.compiled:
            raise ValueError("Call `compile()` before `fit_fragments()`.")
        if self.seed is None and self._drawn_seed < 0:
            # `set_random_seed` fixes this state. Only reading it leaves later draws as they were.
            drawn = np.int64(checksum([random.getstate()[1]]))
            self._drawn_seed = int(from_chief(self.distribute_strategy, [drawn])[0])
        self._control.restore_rate()
        sequence = FragmentSequence(learner, settings, rounds, self._bookmark, search)
        histories = sequence.run(fragments, backup_dir)
        for history in histories:
            history.set_model(self)
        return histories

    def _learner(self) -> Learner:
        return Learner(
            accept=self._accept,
            train=self._train,
            conclude=self._conclude,
            validate=self._validate,
            state=self._state,
            restore=self._restore,
            identity=self._identity,
            upgrade=self._from_format_1,
            strategy=self.distribute_strategy,
        )

    def _accept(self, fragment: FitData) -> None:
        self._prepare(fragment)
        self._trainer.check(fragment)

    def _train(self, fragment: FitData, settings: FitSettings) -> History:
        """One `fit`, whose randomness depends on the seed and the fragments seen alone."""
        trainer, size = self._trainer, settings.batch_size
        if settings.restart_optimizer:
            self._control.restart()
        self._reseed_layers()
        data = self._start_fit(fragment, size, settings.epochs, **settings.extras)
        rng = self._rng("shuffle", self._drawn_seed)
        with trainer.explaining(fragment), self._in_batches(fragment, size):
            return trainer.divergence.run(
                lambda: trainer.train(data, settings, rng),
                fragment,
                size,
                self._earlier_loss,
                is_first=not self._seen,
            )

    def _in_batches(
        self, fragment: FitData, batch_size: int
    ) -> contextlib.AbstractContextManager[None]:
        """A block in which `fit` can tell a short batch from a full one."""
        return self._train_size.during(fragment.fit_arguments["x"], batch_size)

    def _validate(self, settings: FitSettings) -> Logs:
        return self._trainer.validate(settings)

    def _identity(self) -> dict[str, Any]:
        compiled = internals.compile_arguments(self)
        settings = self.settings().items()
        return {
            "model": type(self).__name__,
            "network": network_digest(self.network),
            "optimizer": digest(internals.optimizer_config(self.optimizer)),
            "loss": digest([compiled["loss"], compiled["loss_weights"]]),
            **{k: v if isinstance(v, str | float | int | None) else digest(v) for k, v in settings},
        }

    def _keras_fit(self, callbacks: Any = None, **arguments: Any) -> History:
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = [EpochGuard(), *listed(callbacks)]
        validation = for_keras(arguments.pop("validation_data", None), self.distribute_strategy)
        with self._control.noting_the_rate():
            history = super().fit(callbacks=callbacks, validation_data=validation, **arguments)
        if self.distribute_strategy.num_replicas_in_sync > 1:
            # Each replica has kept moving statistics of its own, and only the first's are saved.
            statistics = self.network.non_trainable_weights
            for weight, value in zip(
                statistics, from_chief(self.distribute_strategy, statistics), strict=True
            ):
                weight.assign(value)
        return history

    def _own_state(self) -> State:
        rates = self._control.rates if self.compiled else np.full(2, np.nan)
        return super()._own_state() | {"rates": rates}

    def _restore_own(self, state: State) -> None:
        super()._restore_own(state)
        if self.compiled:
            self._control.rates = state["rates"]

    @property
    def _trainer(self) -> Trainer:
        assert self._present_trainer is not None
        return self._present_trainer

    @property
    def _control(self) -> OptimizerControl:
        if self._present_control is None or self._present_control.optimizer is not self.optimizer:
            self._present_control = OptimizerControl(self)
        return self._present_control

    @property
    def _seen(self) -> int:
        return int(value_of(self._fragments_seen))

    def _retrace(self) -> None:
        """Drop the compiled training code, after a change to something that is frozen in it."""
        self.train_function = None
        if self._present_trainer is not None:
            self._present_trainer.retrace()

    def _rng(self, purpose: str, default_seed: int = 0) -> np.random.Generator:
        """Randomness that every worker, and every resumed run, draws alike."""
        seed = default_seed if self.seed is None else self.seed
        return np.random.default_rng([seed, self._seen, zlib.crc32(purpose.encode())])

    def _reseed_layers(self) -> None:
        if self.seed is None:
            return
        weights = {id(weight) for weight in self.weights}
        states = [variable for variable in self.variables if id(variable) not in weights]
        seeds = self._rng("layers").integers(2**30, size=len(states))
        for state, seed in zip(states, seeds, strict=True):
            state.assign(np.array([seed, 0]))
