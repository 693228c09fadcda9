"""The base of the package's models: a network that trains the same under any strategy."""

import contextlib
import itertools
import math
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from ..arguments import check_count
from ..compat import internals, replicas
from ..compat.loss_terms import loss_terms
from ..compat.strategies import (
    WholeBatches,
    for_optimizer,
    from_chief,
    predict_function,
    step_function,
)
from ..files import written_atomically
from ..training.checks import BadDataError, EpochGuard, NotFiniteError, check_batch, check_network
from ..training.compiled_loop import CompiledLoop
from ..training.fitting import FIT_SIGNATURE
from ..training.rows import EMPTY, ArrayFragment, Fragment, as_fragment, map_arrays
from ..training.sequence import FragmentSequence
from ..training.shuffling import shuffled_alike
from ..versions import stamped, unstamped
from . import snapshot

_FAILURES = BadDataError, NotFiniteError, tf.errors.InvalidArgumentError


class _Cache:
    """What a model derives from one `compile`. A plain object, which Keras does not track."""

    def __init__(self, owner: object = None) -> None:
        self.owner = owner
        self.items: dict[str, Any] = {}


@dataclass(frozen=True)
class _Signature:
    """The shapes and dtypes of a batch, and the network's symbolic outputs for it."""

    batch: Any
    outputs: Any


@keras.saving.register_keras_serializable(package="keras_shift")
class DistributedModel(keras.Model):
    """Trains a network as stock Keras does, with the same result on any number of replicas.

    It works under `MirroredStrategy` and `MultiWorkerMirroredStrategy`, where every worker passes
    the same data and `batch_size` is the global one. Its `fit_fragments` carries the network
    through fragments with no penalty, which is the control for `FisherModel`.

    Args:
        network: Any Keras model. It is trained in place and stays available as `model.network`.
        seed: Fixes the shuffling and dropout of `fit_fragments`, together with the number of
            fragments seen.

    Example:

    >>> network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    >>> model = DistributedModel(network)
    >>> model.compile(optimizer="sgd", loss="mse")
    >>> history = model.fit(np.ones((8, 3)), np.ones(8), verbose=0)
    """

    train_function: Callable[[Any], Any] | None
    test_function: Callable[[Any], Any] | None
    predict_function: Callable[[Any], Any] | None

    def __init__(self, network: keras.Model, seed: int | None = None, **kwargs: Any) -> None:
        if not isinstance(network, keras.Layer):
            raise TypeError(f"`network` must be a Keras model. Received: {type(network).__name__}")
        # `compile` adds loss scaling only if the outermost model's policy asks for it.
        policies = {layer.dtype_policy.name for layer in internals.all_layers(network)}
        kwargs.setdefault("dtype", "mixed_float16" if "mixed_float16" in policies else None)
        super().__init__(autocast=False, **kwargs)
        self.network = network
        self.seed = None if seed is None else check_count("seed", seed, least=0)
        self._cache = _Cache()
        self._fragments_seen = self._add_state("fragments_seen", dtype="int64")

    def _add_state(self, name: str, shape: tuple[int, ...] = (), dtype: str = "float32") -> Any:
        """A variable that is saved with the model but not trained or cast."""
        return self.add_weight(
            shape=shape,
            initializer="zeros",
            dtype=dtype,
            trainable=False,
            autocast=False,
            name=name,
        )

    def build(self, input_shape: Any) -> None:
        if not self.network.built:
            self.network(keras.tree.map_shape_structure(keras.KerasTensor, input_shape))

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self.network(inputs, training=training)

    @property
    def output_names(self) -> list[str] | None:
        """Lets `compile` and `fit` take dictionaries keyed by the network's output names."""
        return getattr(self.network, "output_names", None)

    # Steps

    def train_step(self, data: Any) -> dict[str, Any]:
        return self._descend(*keras.utils.unpack_x_y_sample_weight(data))

    def _descend(
        self, x: Any, y: Any, sample_weight: Any, reweight: Callable[[Any], Any] | None = None
    ) -> dict[str, Any]:
        """One training step. `reweight` maps the predictions to the loss's sample weights."""
        with tf.GradientTape() as tape:
            y_pred = self(x, training=True)
            weights = sample_weight if reweight is None else reweight(y_pred)
            loss = self.optimizer.scale_loss(self._logged_loss(x, y, y_pred, weights, True))
        self._apply(tape.gradient(loss, self.trainable_weights))
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def _logged_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Any:
        """Compute and log this replica's part of the loss. The parts add up to the batch's loss."""
        loss = self.compute_loss(x, y, y_pred, sample_weight, training=training)
        self._log_part(internals.loss_tracker(self), loss, x)
        return loss

    def _log_part(self, mean: keras.Metric, part: tf.Tensor, batch: Any) -> None:
        """Add the sum of the replicas' `part` to a running mean over rows."""
        rows = replicas.total(tf.cast(replicas.rows(batch), tf.float32))
        mean.update_state(part * replicas.count(), sample_weight=rows)

    def _apply(self, gradients: list[Any]) -> None:
        """Step on this replica's loss-scaled gradients, one per trainable weight."""
        if gradients:
            self.optimizer.apply(for_optimizer(self.optimizer, gradients), self.trainable_weights)

    def test_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        y_pred = self(x, training=False)
        self._logged_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        trackers = internals.output_loss_trackers(self)
        if replicas.count() == 1 and not trackers:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        # Keras divides by the number of replicas, which is right only for equal, unmasked parts.
        # And in each output's own log, it weighs a batch by its rows only if the trace knows them.
        share = replicas.share(y_pred)
        terms = loss_terms(self, y, y_pred, sample_weight)
        parts = [tf.cast(term.replica_part(share), tf.float32) for term in terms]
        for tracker, part in zip(trackers, parts, strict=False):
            self._log_part(tracker, part, y_pred)
        added = sum(tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in self.losses)
        return share * added + sum(t.weight * part for t, part in zip(terms, parts, strict=True))

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(*replicas.own((x, y, y_pred, sample_weight)))

    def get_metrics_result(self) -> dict[str, Any]:
        result = super().get_metrics_result
        if replicas.count() == 1:
            return result()
        return tf.distribute.get_replica_context().merge_call(lambda _: result())

    @property
    def distribute_strategy(self) -> Any:
        strategy = super().distribute_strategy
        return WholeBatches(strategy) if strategy.num_replicas_in_sync > 1 else strategy

    def make_train_function(self, force: bool = False) -> None:
        if self.distribute_strategy.num_replicas_in_sync == 1:
            super().make_train_function(force)
        elif force or self.train_function is None:
            self.train_function = step_function(self, self.train_step)

    def make_test_function(self, force: bool = False) -> None:
        if self.distribute_strategy.num_replicas_in_sync == 1:
            super().make_test_function(force)
        elif force or self.test_function is None:
            self.test_function = step_function(self, self.test_step)

    def make_predict_function(self, force: bool = False) -> None:
        if self.distribute_strategy.num_replicas_in_sync == 1:
            super().make_predict_function(force)
        elif force or self.predict_function is None:
            self.predict_function = predict_function(self)

    # Training

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Train as `keras.Model.fit` does, with the same arguments.

        Raises:
            ValueError: For no rows, NaN, a label out of range, or training that ends in NaN. The
                model is then as it was before the call.
        """
        extras = {k: kwargs.pop(k) for k in list(kwargs) if k not in FIT_SIGNATURE.parameters}
        arguments = FIT_SIGNATURE.bind(self, *args, **kwargs).arguments
        del arguments["self"]
        names = "x", "y", "sample_weight", "class_weight"
        fragment = as_fragment(*(arguments.pop(name, None) for name in names))
        self._prepare(fragment)
        if isinstance(fragment, ArrayFragment):
            self._check(fragment)
            if arguments.get("validation_split") and arguments.get("validation_data") is None:
                fragment, held_out = fragment.split(arguments.pop("validation_split"))
                arguments["validation_data"] = held_out.arrays
        with snapshot.undone_on(self, *_FAILURES), self._naming_bad_rows(fragment):
            data = self._start_fit(fragment, **extras)
            arguments |= data.fit_arguments
            if isinstance(arguments["x"], tf.data.Dataset):
                arguments.setdefault("shuffle", False)  # spares a warning about the default
            elif isinstance(data, ArrayFragment) and arguments.get("shuffle", True):
                arguments = shuffled_alike(self.distribute_strategy, data, arguments)
            return self._keras_fit(**arguments)

    def _start_fit(self, fragment: Fragment, **extras: Any) -> Fragment:
        """Get ready to train on `fragment`, and return the data that `train_step` should get.

        `extras` are the arguments of `fit` or `fit_fragments` that Keras does not know.
        """
        if extras:
            raise TypeError(f"Unknown arguments: {', '.join(extras)}")
        return fragment

    def _keras_fit(self, callbacks: Any = None, **arguments: Any) -> keras.callbacks.History:
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = [EpochGuard(), *(keras.tree.flatten(callbacks) if callbacks else ())]
        history = super().fit(callbacks=callbacks, **arguments)
        if self.distribute_strategy.num_replicas_in_sync > 1:
            # Each replica has kept moving statistics of its own, and only the first's are saved.
            statistics = self.network.non_trainable_weights
            snapshot.write(statistics, from_chief(self.distribute_strategy, statistics))
        return history

    def fit_fragments(
        self,
        fragments: Iterable[Any],
        epochs: int = 1,
        batch_size: int | None = None,
        *,
        rounds: int = 1,
        backup_dir: str | os.PathLike[str] | None = None,
        verbose: int | str = "auto",
        **fit_arguments: Any,
    ) -> list[keras.callbacks.History]:
        """Train on one fragment after another, holding only one at a time.

        Args:
            fragments: Any iterable of `(x, y)`, `(x, y, sample_weight)` or datasets of batches.
            epochs: Epochs on each fragment.
            batch_size: The global batch size for arrays; 32 by default.
            rounds: How often to go through the fragments. Above 1 they must be re-iterable.
            backup_dir: A folder that receives the state after each fragment. The same call,
                repeated after a kill, skips the finished fragments and ends with the same weights.
            verbose: 0 for silence; otherwise as in `fit`.
            **fit_arguments: Passed to `fit`: `validation_data`, `callbacks` and so on.

        Returns:
            One `History` per fragment and round.

        Raises:
            ValueError: For a fragment that `fit` refuses. The model keeps the earlier fragments.
        """
        sequence = FragmentSequence(self, epochs, batch_size, rounds, verbose, fit_arguments)
        return sequence.run(fragments, backup_dir)

    def reset(self) -> None:
        """Forget all fragments and the optimizer's state, but keep the compiled code.

        The network's weights stay as they are. Set new ones to start another run at no cost.
        """
        self._fragments_seen.assign(0)
        if self.compiled and self.optimizer.built:
            fills = self._cached("optimizer", self._fresh_optimizer_values)
            for variable, fill in zip(self.optimizer.variables, fills, strict=True):
                variable.assign(np.full(variable.shape, fill))

    def _fresh_optimizer_values(self) -> list[Any]:
        with self.distribute_strategy.scope():
            fresh = type(self.optimizer).from_config(self.optimizer.get_config())
            fresh.build(self.trainable_variables)
        return [np.ravel(variable.numpy())[0] for variable in fresh.variables]

    def _cached(self, name: str, make: Callable[[], Any]) -> Any:
        """`make()`, computed once for each `compile`."""
        owner = internals.loss_tracker(self)  # `compile` makes a new one
        if self._cache.owner is not owner:
            self._cache = _Cache(owner)
        if name not in self._cache.items:
            self._cache.items[name] = make()
        return self._cache.items[name]

    def _retrace(self) -> None:
        """Drop the compiled training code, after a change to something that is frozen in it."""
        self.train_function = None
        self._cache.items.pop("train_step", None)

    def _loop(self, step: str) -> CompiledLoop:
        return self._cached(step, lambda: CompiledLoop(self, getattr(self, step)))

    def _rng(self, purpose: str) -> np.random.Generator:
        """Randomness that every worker, and every resumed run, draws alike."""
        seen = int(self._fragments_seen.numpy())
        return np.random.default_rng([self.seed or 0, seen, zlib.crc32(purpose.encode())])

    def _reseed_layers(self) -> None:
        if self.seed is None:
            return
        weights = {id(weight) for weight in self.weights}
        states = [variable for variable in self.variables if id(variable) not in weights]
        for state, seed in zip(
            states, self._rng("layers").integers(2**30, size=len(states)), strict=True
        ):
            state.assign(np.array([seed, 0]))

    def _prepare(self, fragment: Fragment) -> None:
        """Create all variables, in the strategy's scope, before any step is traced."""
        if not self.compiled:
            raise ValueError("Call `compile()` first: the model has no loss yet.")

        def build() -> Any:
            symbolic = map_arrays(lambda s: keras.KerasTensor(s.shape, s.dtype), fragment.spec)
            with self.distribute_strategy.scope():
                outputs = self.network(symbolic[0])
                if not self.built:
                    self.build(map_arrays(lambda tensor: tensor.shape, symbolic[0]))
                check_network(self.network, self.distribute_strategy)
                internals.build_for(self, symbolic)
            return _Signature(fragment.spec, outputs)

        self._cached("signature", build)

    @property
    def _signature(self) -> "_Signature":
        return self._cache.items["signature"]

    def _check(self, fragment: Fragment, most_batches: int = 0) -> None:
        """Refuse bad rows. Of a stream that may never end, read only `most_batches`."""
        if isinstance(fragment, ArrayFragment):
            self._check_batch(fragment.arrays, 0)
            return
        ends = fragment.length not in (None, math.inf)
        if ends and fragment.rows is not None:
            return  # it has been read before
        rows = 0
        for batch in itertools.islice(fragment.batches(2**30), None if ends else most_batches):
            self._check_batch(batch, rows)
            rows += int(replicas.rows(batch))
        if ends and rows == 0:
            raise BadDataError(EMPTY)

    @contextlib.contextmanager
    def _naming_bad_rows(self, fragment: Fragment) -> Iterator[None]:
        """If training fails on a stream that was not read beforehand, look for the row."""
        first_step = int(self.optimizer.iterations.numpy())
        try:
            yield
        except (NotFiniteError, tf.errors.InvalidArgumentError):
            steps = int(self.optimizer.iterations.numpy()) - first_step
            self._check(fragment, most_batches=steps + self.steps_per_execution)
            raise

    def _check_batch(self, batch: Any, first_row: int) -> None:
        check_batch(self, batch, self._signature.outputs, first_row)

    # Saving

    def save(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """Save as Keras does. A local `.keras` file is replaced whole or not at all."""
        path = str(filepath)
        if not overwrite or kwargs or "://" in path or not path.endswith(".keras"):
            super().save(filepath, overwrite=overwrite, **kwargs)
            return
        with written_atomically(Path(path)) as draft:
            super().save(draft)

    def get_config(self) -> dict[str, Any]:
        return stamped(
            {
                "name": self.name,
                "dtype": self.dtype_policy.name,
                "network": keras.saving.serialize_keras_object(self.network),
                "seed": self.seed,
            }
        )

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = unstamped(config)
        network = keras.saving.deserialize_keras_object(config.pop("network"), custom_objects)
        return cls(network, **config)

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.build(config["input_shape"])  # Keras's own would hide the reason for a failure
