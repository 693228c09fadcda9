"""Training across fragments with a Fisher-information penalty."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from ..arguments import check_amount, check_choice
from ..compat import replicas
from ..fisher.estimation import ESTIMATORS
from ..fisher.memory import STRUCTURES, Memory, resolve_structure
from ..training.rows import ArrayFragment, Fragment, as_fragment
from .distributed_model import DistributedModel
from .fisher_meter import FisherMeter
from .fisher_sequence import FisherSequence
from .rivals import Rivals


@keras.saving.register_keras_serializable(package="keras_shift")
class FisherModel(DistributedModel):
    """Trains a network on one fragment at a time, and keeps what earlier fragments taught.

    After fragments of sizes nᵢ, the loss on the next one, of size n, is

        mean loss + (strength / 2) · (θ − θ*)ᵀ (Σ nᵢ Fᵢ / n) (θ − θ*)

    where θ* is the weights at the last `consolidate` and Fᵢ is fragment i's mean per-example
    Fisher. The term is logged as `penalty`, and is part of neither `loss` nor `val_loss`.

    Args:
        network: Any Keras model. It is trained in place and stays available as `model.network`.
        strength: 1 is the Bayesian update; 0 turns the penalty off. It can be set between fits.
        structure: `"diagonal"`, `"kronecker"` or `"full"`. `"auto"` is full up to 2,048 trainable
            parameters and Kronecker beyond.
        estimator: Where the Fisher's labels come from: `"exact"` (the expectation over the
            prediction), `"sampled"` (one draw from it) or `"empirical"` (the true labels).
            `"auto"` is exact for few outputs, else sampled, and empirical for an unknown loss.
        decay: Multiplies the earlier fragments' sum at each `consolidate`.
        trace_strength: Adds this multiple of the trace of the current batch's Fisher to the loss.
        seed: Fixes sampled labels, and the shuffling and dropout of `fit_fragments`.
        damping: For Kronecker factors, the share of each layer's curvature that is spread evenly
            over its units. It protects units that the earlier fragments left inactive.

    Example:

    >>> x, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2
    >>> network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "softmax")])
    >>> model = FisherModel(network)
    >>> model.compile(optimizer="adam", loss="sparse_categorical_crossentropy")
    >>> histories = model.fit_fragments([(x[:20], y[:20]), (x[20:], y[20:])], verbose=0)
    """

    STRENGTHS = (0.2, 1.0, 5.0, 25.0, 125.0)
    """A grid for `fit_fragments(strengths=...)` that suits most data."""

    def __init__(
        self,
        network: keras.Model,
        strength: float = 1.0,
        structure: str = "auto",
        estimator: str = "auto",
        decay: float = 1.0,
        trace_strength: float = 0.0,
        seed: int | None = None,
        *,
        damping: float = 0.3,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, seed=seed, **kwargs)
        self._structure = check_choice("structure", structure, ("auto", *STRUCTURES))
        self._estimator = check_choice("estimator", estimator, ESTIMATORS)
        self._trace_strength = check_amount("trace_strength", trace_strength)
        self._damping = check_amount("damping", damping, most=1)
        self.decay = check_amount("decay", decay, most=1)
        self._penalty_tracker = keras.metrics.Mean(name="penalty")
        self._strength = self._add_state("strength", dtype="float64")
        self._rows = self._add_state("rows")  # n, in the formula
        self._has_penalty = False
        self._rivals = Rivals()
        self._layout: dict[str, Any] | None = None
        self.strength = strength

    def train_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = batch = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self._logged_loss(x, y, y_pred, sample_weight, training=True)
            penalty = tf.constant(0.0)
            if self.trace_strength:
                penalty = self.trace_strength * self._meter.mean_trace(batch)
            loss = self.optimizer.scale_loss(loss + tf.cast(penalty, loss.dtype))
        gradients = tape.gradient(loss, self.trainable_weights)

        if self._has_penalty:
            # The gradient is known in closed form. Gradients are summed over the replicas.
            quadratic, pulls = self._memory.quadratic(self.damping)
            factor = self._factor() / replicas.count()
            penalty += factor * quadratic
            gradients = self._with_pulls(gradients, pulls, self.optimizer.scale_loss(factor))

        self._log_part(self._penalty_tracker, penalty, x)
        self._apply(gradients)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def consolidate(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Mapping[int, float] | None = None,
        batch_size: int | None = None,
        max_examples: int | None = None,
    ) -> None:
        """Add this fragment's Fisher to the penalty, and anchor the penalty at the present weights.

        No weight or moving statistic changes.

        Args:
            x, y, sample_weight, class_weight: As in `fit`.
            batch_size: The most rows to process at once. The result does not depend on it.
            max_examples: Estimate the Fisher from at most this many rows, chosen at random. The
                fragment still counts with its full size.

        Raises:
            ValueError: For no rows, NaN or a label out of range. The model is then unchanged.
        """
        fragment = as_fragment(x, y, sample_weight, class_weight)
        self._prepare(fragment)
        self._check(fragment)
        evidence = self._meter.measure(fragment, batch_size, max_examples)
        self._memory.evidence = self._memory.evidence.then(evidence, self.decay)
        self._end_fragment()

    def fit_fragments(
        self,
        fragments: Iterable[Any],
        epochs: int = 1,
        batch_size: int | None = None,
        *,
        strengths: Sequence[float] | None = None,
        monitor: str = "val_loss",
        max_examples: int | None = None,
        rounds: int = 1,
        backup_dir: str | os.PathLike[str] | None = None,
        verbose: int | str = "auto",
        **fit_arguments: Any,
    ) -> list[keras.callbacks.History]:
        """`fit`, then `consolidate`, for one fragment after another.

        Args:
            strengths: Keep one run for each of these strengths. After each fragment, the model is
                the run that is best on `validation_data`. The other runs are saved with it, and a
                later call goes on with them unless the model has changed in between.
                `FisherModel.STRENGTHS` is a good grid.
            monitor: The validation log that compares the strengths.
            max_examples: As in `consolidate`.
            rounds: How often to go through the fragments. Each later round is penalised by the
                previous round's sum, and then replaces it. `strengths` are compared in the first.

        The other arguments are those of `DistributedModel.fit_fragments`.

        Returns:
            One `History` per fragment and round. Its `strength` is the strength that was used,
            and its `strength_scores` holds the monitored value of each one that was tried.
        """
        common = self, epochs, batch_size, rounds, verbose, fit_arguments
        sequence = FisherSequence(
            *common, strengths=strengths, monitor=monitor, max_examples=max_examples
        )
        return sequence.run(fragments, backup_dir)

    def penalty(self) -> tf.Tensor:
        """The anchored term that is now added to the loss, a scalar."""
        if not self.built or self._memory.is_empty:
            return tf.constant(0.0)
        return self._factor() * self._memory.quadratic(self.damping)[0]

    def fisher_diagonal(self) -> list[np.ndarray]:
        """The Fisher's diagonal, as a mean over the examples seen. One array per weight."""
        known = self._memory.mean_diagonal() if self.built else {}
        return [known.get(id(w), np.zeros(w.shape, np.float32)) for w in self.trainable_weights]

    # These are frozen into the state or the compiled steps, so they cannot be set.
    structure = property(lambda self: self._structure)
    estimator = property(lambda self: self._estimator)
    trace_strength = property(lambda self: self._trace_strength)
    damping = property(lambda self: self._damping)

    @property
    def strength(self) -> float:
        return float(self._strength.numpy())

    @strength.setter
    def strength(self, value: float) -> None:
        self._strength.assign(np.float64(check_amount("strength", value)))
        if value > 0:
            self._enable_penalty()

    def _enable_penalty(self) -> None:
        """A model that has only had strength 0 traces no penalty, so it is exactly stock Keras."""
        if not self._has_penalty:
            self._has_penalty = True
            self._retrace()

    def build(self, input_shape: Any) -> None:
        if self.built:
            return
        super().build(input_shape)
        weights = self.network.weights
        layout = self._layout or {
            "structure": resolve_structure(self.structure, self.network.trainable_weights),
            "weights": [i for i, weight in enumerate(weights) if weight.trainable],
        }
        if not layout["weights"]:
            raise ValueError("The network has no trainable weights. Unfreeze a layer.")
        covered = [weights[i] for i in layout["weights"]]
        self._memory = Memory(layout["structure"], self.network, covered, self._add_state)
        self._layout = layout

    def reset(self) -> None:
        super().reset()
        self._rivals = Rivals()
        if self.built:
            self._memory.forget()

    def test_step(self, data: Any) -> dict[str, Any]:
        logs = super().test_step(data)
        return {name: value for name, value in logs.items() if name != self._penalty_tracker.name}

    def _factor(self) -> tf.Tensor:
        return tf.math.divide_no_nan(tf.cast(self._strength.value, tf.float32), self._rows.value)

    def _with_pulls(self, gradients: list[Any], pulls: list[tf.Tensor], factor: Any) -> list[Any]:
        pull_on = dict(zip(map(id, self._memory.weights), pulls, strict=True))
        return [
            None
            if g is None
            else tf.convert_to_tensor(g) + tf.cast(factor * pull_on[id(w)], g.dtype)
            for g, w in zip(gradients, self.trainable_weights, strict=True)
        ]

    def _prepare(self, fragment: Fragment) -> None:
        super()._prepare(fragment)
        covered = {id(weight) for weight in self._memory.weights}
        if new := [w.path for w in self.trainable_weights if id(w) not in covered]:
            raise ValueError(
                f"The weight {new[0]} was frozen when this FisherModel was built, so it has no "
                "Fisher. Wrap the network in a new FisherModel, or build the model while the "
                "layer is trainable and freeze it afterwards."
            )
        _ = self._meter  # made now, since a step cannot trace it

    @property
    def _meter(self) -> FisherMeter:
        return self._cached("meter", lambda: FisherMeter(self))

    def _start_fit(self, fragment: Fragment, **extras: Any) -> Fragment:
        self.strength = self.strength  # `load_weights` may have changed it
        if not self._memory.is_empty and self.strength:
            if not isinstance(fragment, ArrayFragment):
                self._check(fragment)  # which counts its rows, if it has an end
            known = isinstance(fragment, ArrayFragment) or fragment.length not in (None, math.inf)
            self._rows.assign(fragment.rows if known else self._memory.mean_fragment_rows())
        return super()._start_fit(fragment, **extras)

    def _end_fragment(self) -> None:
        self._memory.move_anchor()
        self._rows.assign(self._memory.mean_fragment_rows())  # until the next size is known
        self._fragments_seen.assign_add(1)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        for name, array in self._rivals.current(self).to_arrays().items():
            store[name] = array

    def load_own_variables(self, store: Any) -> None:
        arrays = {name: np.asarray(store[name]) for name in store.keys()}  # noqa: SIM118
        self._rivals = Rivals.from_arrays(arrays)
        super().load_own_variables({k: v for k, v in arrays.items() if not k.startswith("rival_")})

    def get_config(self) -> dict[str, Any]:
        names = ("strength", "structure", "estimator", "decay", "trace_strength", "damping")
        settings = {name: getattr(self, name) for name in names}
        return super().get_config() | settings | {"layout": self._layout}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        layout = config.pop("layout", None)
        model = super().from_config(config, custom_objects)
        model._layout = layout
        return model
