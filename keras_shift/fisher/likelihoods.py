"""The Fisher with respect to a network's outputs, as vectors to send backwards.

One example's Fisher is `Jᵀ H J`, where `J` is the Jacobian of the outputs and `H` the curvature of
the loss in them. If `H = Σ v vᵀ` over some *directions* `v`, then it is `Σ (Jᵀv)(Jᵀv)ᵀ`, and each
`Jᵀv` is one backward pass. The estimators differ only in their directions:

| Estimator | Directions |
|---|---|
| `exact` | Each column of a factor `L`, with `H = L Lᵀ` |
| `sampled` | One: the loss's gradient for a label drawn from the prediction |
| `signs` | One: `L ε`, for random signs `ε`. Unbiased like `sampled`, and differentiable |
| `empirical` | One: the loss's gradient for the true label |
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ..compat import internals
from ..compat.loss_terms import LossTerm

_FLOOR = 1e-12  # keeps square roots of probabilities differentiable
_BLOCK = 64  # classes, in the search for a sampled label


class Likelihood:
    """The distribution that a loss stands for. Tensors are `(rows, elements, units)`."""

    def __init__(self, term: LossTerm) -> None:
        output = self.natural_output(term)
        shape = tf.shape(output)
        self.output = tf.reshape(output, [shape[0], -1, output.shape[-1] or shape[-1]])
        weights = tf.cast(term.example_weights(), output.dtype) * self.unit_weight(term)
        self.scale = tf.reshape(tf.sqrt(weights), [shape[0], -1, 1])

    def natural_output(self, term: LossTerm) -> tf.Tensor:
        """The output in which the loss is convex, with the units last."""
        output = _widened(term.y_pred)
        return output if output.shape.rank > 1 else output[:, None]

    @staticmethod
    def unit_weight(term: LossTerm) -> Any:
        """The factor on each independent unit within an element's loss."""
        y_pred = term.y_pred
        elements = tf.cast(tf.size(term.values), tf.float32)
        return tf.cast(elements / tf.cast(tf.size(y_pred), tf.float32), _widened(y_pred).dtype)

    @staticmethod
    def columns(units: Any) -> Any:
        """The number of columns of `L` for each element."""
        return units

    def factor_times(self, z: tf.Tensor) -> tf.Tensor:
        """`L z`."""
        raise NotImplementedError

    def sampled_gradient(self, noise: "RowNoise") -> tf.Tensor:
        raise NotImplementedError


class Gaussian(Likelihood):
    """Squared error: `H = 2 I`."""

    def factor_times(self, z: tf.Tensor) -> tf.Tensor:
        return math.sqrt(2) * z * tf.ones_like(self.output)

    def sampled_gradient(self, noise: "RowNoise") -> tf.Tensor:
        # A residual of ±1 deviation has the Gaussian's variance, and adds less noise.
        return self.factor_times(noise.signs(tf.shape(self.output), self.output.dtype))


class Bernoulli(Likelihood):
    """Binary cross-entropy: `H = p (1 − p)` for each logit."""

    def natural_output(self, term: LossTerm) -> tf.Tensor:
        logits = _logits(term)
        if logits is None:
            p = _widened(term.y_pred)
            logits = tf.math.log(p + _FLOOR) - tf.math.log(1 - p + _FLOOR)
        return logits if logits.shape.rank > 1 else logits[:, None]

    def factor_times(self, z: tf.Tensor) -> tf.Tensor:
        return z * tf.exp(
            (tf.math.log_sigmoid(self.output) + tf.math.log_sigmoid(-self.output)) / 2
        )

    def sampled_gradient(self, noise: "RowNoise") -> tf.Tensor:
        p = tf.sigmoid(self.output)
        return p - tf.cast(noise.uniform(tf.shape(p), p.dtype) > 1 - p, p.dtype)


class Categorical(Likelihood):
    """Softmax cross-entropy: `H = diag(p) − p pᵀ`, of rank one less than the classes."""

    def natural_output(self, term: LossTerm) -> tf.Tensor:
        logits = _logits(term)
        if logits is None:
            logits = tf.math.log(_widened(term.y_pred) + _FLOOR)
        axis = term.option("axis", -1) % logits.shape.rank
        return tf.transpose(logits, [*(i for i in range(logits.shape.rank) if i != axis), axis])

    @staticmethod
    def unit_weight(term: LossTerm) -> Any:
        return 1.0

    @staticmethod
    def columns(units: Any) -> Any:
        return units - 1

    def factor_times(self, z: tf.Tensor) -> tf.Tensor:
        # The Cholesky factor in closed form. With tₖ = pₖ + pₖ₊₁ + ..., column k has
        # sₖ tₖ₊₁ on the diagonal and −sₖ pᵢ below it, where sₖ = √(pₖ / (tₖ tₖ₊₁)).
        p = tf.nn.softmax(self.output) + _FLOOR
        tail = tf.cumsum(p, -1, reverse=True)
        steps = z * tf.sqrt(p[..., :-1] / tail[..., :-1]) * tf.math.rsqrt(tail[..., 1:])
        diagonal = tf.pad(steps * tail[..., 1:], [[0, 0], [0, 0], [0, 1]])
        return diagonal - p * tf.pad(tf.cumsum(steps, -1), [[0, 0], [0, 0], [1, 0]])

    def sampled_gradient(self, noise: "RowNoise") -> tf.Tensor:
        p = tf.nn.softmax(self.output)
        draw = noise.uniform(tf.shape(p[..., :1]), p.dtype)
        return p - tf.one_hot(_class_at(p, draw), tf.shape(p)[-1], dtype=p.dtype)


LIKELIHOODS: dict[str | None, type[Likelihood]] = {
    "sparse": Categorical,
    "one_hot": Categorical,
    "binary": Bernoulli,
    "squared": Gaussian,
}


@dataclass
class RowNoise:
    """Random numbers that depend on a seed and each row's number, not on how rows are batched."""

    seed: tf.Tensor
    row_numbers: tf.Tensor
    draws: int = 0

    def uniform(self, shape: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        self.draws += 1
        key = _mixed(_mixed(tf.cast(self.seed, tf.uint64)) + self.draws)
        rows = _mixed(key + tf.cast(self.row_numbers, tf.uint64))
        within = tf.cast(tf.range(tf.reduce_prod(shape[1:])), tf.uint64)
        top_bits = tf.bitwise.right_shift(_mixed(rows[:, None] + within), 41)
        return tf.reshape((tf.cast(top_bits, dtype) + 0.5) / 2**23, shape)

    def signs(self, shape: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.sign(self.uniform(shape, dtype) - 0.5)


class Directions:
    """One batch's directions. Create it under the tape, since it derives `targets` from outputs."""

    def __init__(self, terms: Sequence[LossTerm], estimator: str, noise: RowNoise) -> None:
        self._terms, self._estimator, self._noise = terms, estimator, noise
        if estimator == "empirical":
            self.targets = [term.values for term in terms]
        else:
            self._likelihoods = [LIKELIHOODS[term.kind](term) for term in terms]
            self.targets = [likelihood.output for likelihood in self._likelihoods]

    def count(self) -> tf.Tensor:
        if self._estimator != "exact":
            return tf.constant(1)
        return tf.add_n([tf.reduce_prod(_factor_shape(each)[1:]) for each in self._likelihoods])

    def vectors(self, index: Any) -> list[tf.Tensor]:
        """Direction number `index`: for each of `targets`, the vector to send backwards."""
        if self._estimator == "empirical":
            return [_empirical_scale(term) for term in self._terms]
        vectors = []
        for likelihood in self._likelihoods:
            shape, dtype = _factor_shape(likelihood), likelihood.output.dtype
            if self._estimator == "sampled":
                vector = likelihood.sampled_gradient(self._noise)
            elif self._estimator == "signs":
                vector = likelihood.factor_times(self._noise.signs(shape, dtype))
            else:
                columns = shape[1] * shape[2]
                chosen = tf.cast(tf.range(columns) == index, dtype)
                vector = likelihood.factor_times(tf.reshape(chosen, [1, shape[1], shape[2]]))
                index -= columns
            vectors.append(vector * likelihood.scale)
        return vectors


def exact_directions(terms: Sequence[LossTerm]) -> int | None:
    """The backward passes that `exact` needs; None if the outputs' sizes vary."""
    total = 0
    for term in terms:
        shape = term.y_pred.shape[1:]
        if None in shape:
            return None
        units = shape[term.option("axis", -1) % (len(shape) + 1) - 1] if shape else 1
        total += math.prod(shape) // units * LIKELIHOODS[term.kind].columns(units)
    return total


def _class_at(p: tf.Tensor, quantile: tf.Tensor) -> tf.Tensor:
    """The first class at which the running sum of `p` reaches `quantile`."""

    def search(parts: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(tf.cumsum(parts[..., :-1], -1) < target, tf.int32), -1)

    classes = p.shape[-1] or 0
    if classes <= 4 * _BLOCK:
        return search(p, quantile)
    # Running sums are slow, so in a vocabulary find the block of classes first.
    padded = tf.pad(p, [[0, 0], [0, 0], [0, -classes % _BLOCK]])
    blocks = tf.reshape(padded, [-1, padded.shape[-1] // _BLOCK, _BLOCK])
    totals, quantile = tf.reduce_sum(blocks, -1), tf.reshape(quantile, [-1, 1])
    block = search(totals, quantile)
    passed = tf.gather(tf.cumsum(totals, -1, exclusive=True), block[:, None], batch_dims=1)
    found = block * _BLOCK + search(tf.gather(blocks, block, batch_dims=1), quantile - passed)
    return tf.reshape(tf.minimum(found, classes - 1), tf.shape(p)[:-1])


def _factor_shape(likelihood: Likelihood) -> tf.Tensor:
    shape = tf.shape(likelihood.output)
    return tf.stack([shape[0], shape[1], likelihood.columns(shape[2])])


def _empirical_scale(term: LossTerm) -> tf.Tensor:
    """Square roots, so that the Fisher is linear in the weights, as under the other estimators."""
    if not term.values.shape.rank:  # the loss function took the mean over the rows itself
        return math.sqrt(term.weight) * tf.cast(tf.shape(term.y_pred)[0], term.values.dtype)
    weights = term.example_weights()
    if term.kind is not None:
        weights /= tf.cast(LIKELIHOODS[term.kind].unit_weight(term), weights.dtype)
    return tf.sqrt(weights)


def _logits(term: LossTerm) -> tf.Tensor | None:
    logits = internals.logits_of(term.y_pred)
    if logits is None and term.option("from_logits"):
        logits = term.y_pred
    return None if logits is None else _widened(logits)


def _widened(tensor: tf.Tensor) -> tf.Tensor:
    return tensor if tensor.dtype == tf.float64 else tf.cast(tensor, tf.float32)


def _mixed(bits: tf.Tensor) -> tf.Tensor:
    """SplitMix64's output function (Steele et al. 2014): each input bit affects all output bits."""
    bits += tf.constant(0x9E3779B97F4A7C15, tf.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = _folded(bits, shift) * tf.constant(factor, tf.uint64)
    return _folded(bits, 31)


def _folded(bits: tf.Tensor, shift: int) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift))
