"""Kernel mean matching between two batches, in TensorFlow operations that XLA can compile.

The kernel is replaced by `RANK` features per group of rows, so the solver inverts only tiny
matrices. The arithmetic is float64: DIW's ridge of 1e-5 is too ill-conditioned for less.
"""

import tensorflow as tf

RANK = 16
BOUND = 50.0
# The limits of γ · range² for losses. At the lower, matching still outweighs the ridge for the
# losses' mean. Up to the upper, `RANK` features give the kernel to about 1e-9.
_SPANS = 0.01, 16.0
_QUANTILE_ROWS = 256  # the gaps take quadratic time and memory
_GAP = 1e-12  # the mean of slack · dual at which the solver stops
_MOST_STEPS = 50


def loss_gamma(losses: tf.Tensor, counted: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The 1% quantile of the non-zero gaps between the source's losses, as the kernel's γ.

    That rule depends on the loss's units. Large losses narrow the kernel until it links no two
    rows, and small ones widen it until it tells none apart, so γ · range² is kept within `_SPANS`.

    Args:
        losses: The source's losses, then the target's.
        counted: Which of them take part.
        rows: The number of source losses.
    """
    rows = tf.minimum(rows, _QUANTILE_ROWS)
    gaps = tf.cast(losses[:rows, None] - losses[:rows], tf.float32)
    usable = (gaps > 0) & counted[:rows, None] & counted[:rows]
    negated = tf.reshape(tf.where(usable, -gaps, -tf.float32.max), [-1])
    negated = tf.concat([negated, [-tf.float32.max] * 2], axis=0)  # XLA compiles empty batches too
    smallest = -tf.math.top_k(negated, tf.size(negated) // 200 + 2).values
    pairs = tf.reduce_sum(tf.cast(usable, tf.float64))
    position = tf.maximum(pairs - 1, 0) / 100
    around = tf.cast(tf.stack([tf.floor(position), tf.math.ceil(position)]), tf.int32)
    low, high = tf.unstack(tf.cast(tf.gather(smallest, around), tf.float64))
    quantile = low + (high - low) * (position - tf.floor(position))

    seen = tf.where(counted, losses, losses[-1])
    rounding = 1e-3 * tf.reduce_max(tf.abs(seen)) + 1e-30  # is not to be matched
    square = tf.square(tf.maximum(tf.reduce_max(seen) - tf.reduce_min(seen), rounding))
    return tf.clip_by_value(quantile, _SPANS[0] / square, _SPANS[1] / square)


def spread_gamma(points: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
    """One over the mean squared distance between two points of the same group."""
    sizes = tf.reduce_sum(groups, axis=0)
    centres = tf.matmul(groups / tf.maximum(sizes, 1), points, transpose_a=True)
    squares = tf.reduce_sum(tf.square(points - groups @ centres), axis=1, keepdims=True)
    return tf.reduce_sum(sizes) / (2 * tf.reduce_sum(groups * squares) + 1e-12)


def match(
    points: tf.Tensor,
    groups: tf.Tensor,
    rows: tf.Tensor,
    gamma: tf.Tensor,
    ridge: float,
    *,
    xla: bool = False,
) -> tf.Tensor:
    """Weight each group's source points to have the kernel mean of its target points.

    With k(a, b) = exp(−γ‖a − b‖²), a group of n source and m target points minimises

        ½ ‖Σ wᵢ k(sourceᵢ, ·) − (n / m) Σ k(targetⱼ, ·)‖² + ½ ridge · ‖w − 1‖²

    over 0 ≤ w ≤ `BOUND` and |mean(w) − 1| ≤ 1 − 1/√n. A point gets 1 if it is in no group, is its
    group's only source point, or has no target point in its group.

    Args:
        points: The source points, then the target points, one to a row.
        groups: Their one-hot groups. A row of zeros is in no group.
        rows: The number of source points.
        gamma: γ.
        ridge: The pull towards 1.
        xla: Whether XLA will compile this, which changes only how it is computed.
    """
    sizes, target_sizes = (tf.reduce_sum(part, axis=0) for part in (groups[:rows], groups[rows:]))
    groups *= tf.cast((sizes > 1) & (target_sizes > 0), tf.float64)
    features = _kernel_features(points, groups, gamma)
    scaled = groups[rows:] * sizes / tf.maximum(target_sizes, 1)
    excess = tf.matmul(tf.concat([groups[:rows], -scaled], axis=0), features, transpose_a=True)
    leeway = tf.maximum(sizes - tf.sqrt(sizes), 0.5)
    change = _interior_point(features[:rows], groups[:rows], excess, ridge, leeway, xla)
    return 1 + change * tf.reduce_sum(groups[:rows], axis=1)


def _kernel_features(points: tf.Tensor, groups: tf.Tensor, gamma: tf.Tensor) -> tf.Tensor:
    """Features whose inner products give the kernel within each group, by pivoted Cholesky."""

    def add(column: tf.Tensor, features: tf.Tensor, unexplained: tf.Tensor) -> tuple:
        pivots = tf.argmax(groups * unexplained[:, None], axis=0)
        squares = tf.reduce_sum(tf.square(points - groups @ tf.gather(points, pivots)), axis=1)
        explained = tf.reduce_sum(features * (groups @ tf.gather(features, pivots)), axis=1)
        variance = tf.linalg.matvec(groups, tf.reduce_max(groups * unexplained[:, None], axis=0))
        feature = (tf.exp(-gamma * squares) - explained) * tf.math.rsqrt(variance)
        feature = tf.where(variance > 1e-13, feature, tf.zeros_like(feature))
        return (
            column + 1,
            features + feature[:, None] * tf.one_hot(column, RANK, dtype=tf.float64),
            unexplained - tf.square(feature),
        )

    unexplained = tf.reduce_sum(groups, axis=1)
    return tf.while_loop(
        lambda column, _, unexplained: (column < RANK) & (tf.reduce_max(unexplained) > 1e-13),
        add,
        (0, unexplained[:, None] * tf.zeros(RANK, tf.float64), unexplained),
    )[1]


def _interior_point(
    features: tf.Tensor,
    groups: tf.Tensor,
    excess: tf.Tensor,
    ridge: float,
    leeway: tf.Tensor,
    xla: bool,
) -> tf.Tensor:
    """Minimise ½ Σ_groups ‖excess + featuresᵀu‖² + ½ ridge · ‖u‖² by Mehrotra's method.

    The limits are −1 ≤ u ≤ `BOUND` − 1 and |groupsᵀu| ≤ leeway. The start is u = 0, and every
    iterate is feasible. In `slack` and `dual`, row 0 belongs to the lower limits and row 1 to the
    upper ones; the columns are the points', then the groups'.
    """
    ones = tf.ones_like(features[:, 0])
    sides = tf.constant([[1.0], [-1.0]], tf.float64)
    # A constant feature, with no weight in the objective, carries the limit on a group's sum.
    features = tf.concat([features, ones[:, None]], axis=1)
    excess = tf.pad(excess, [[0, 0], [0, 1]])
    is_sum = tf.one_hot(RANK, RANK + 1, dtype=tf.float64)
    outer = tf.reshape(features[:, :, None] * features[:, None, :], [-1, (RANK + 1) ** 2])

    def to_groups(u: tf.Tensor) -> tf.Tensor:
        return tf.matmul(groups * u[:, None], features, transpose_a=True)

    def to_points(coefficients: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(features * (groups @ coefficients), axis=1)

    def improve(u: tf.Tensor, slack: tf.Tensor, dual: tf.Tensor) -> tuple:
        n = tf.shape(u)[0]  # XLA knows a size as a constant only within the block that reads it
        gradient = to_points((excess + to_groups(u)) * (1 - is_sum)) + ridge * u
        stiffness = dual / slack
        both = tf.reduce_sum(stiffness, axis=0)
        # The Newton matrix is a diagonal plus a low-rank part, so Woodbury's identity inverts it.
        give = 1 / (ridge + both[:n])
        small = tf.matmul(groups * give[:, None], outer, transpose_a=True)
        small = tf.reshape(small, [groups.shape[1], RANK + 1, RANK + 1])
        small += tf.linalg.diag(1 - is_sum + is_sum / both[n:, None])
        inverse = _inverse(small) if xla else tf.linalg.inv(small)

        def towards(aim: tf.Tensor) -> tuple:  # `aim` is for slack · dual
            push = tf.reduce_sum(sides * aim / slack, axis=0)
            step = give * (push[:n] + tf.linalg.matvec(groups, push[n:]) - gradient)
            forces = tf.reduce_sum(inverse * to_groups(step)[:, None, :], axis=2)
            step -= give * to_points(forces)
            # Adding up `step` would give rounding noise where a group's sum is at its limit.
            sums = forces[:, RANK] / both[n:]
            slack_step = sides * tf.concat([step, sums], axis=0)
            dual_step = aim / slack - dual - stiffness * slack_step
            steepest = -tf.reduce_min(tf.minimum(slack_step / slack, dual_step / dual))
            return 0.995 / tf.maximum(steepest, 0.995), step, slack_step, dual_step

        gap = tf.reduce_mean(slack * dual)
        size, _, slack_step, dual_step = towards(tf.zeros_like(slack))
        reached = tf.reduce_mean((slack + size * slack_step) * (dual + size * dual_step))
        size, *steps = towards(gap * (reached / gap) ** 3 - size * slack_step * dual_step)
        return tuple(
            tf.ensure_shape(value + size * step, value.shape)
            for value, step in zip((u, slack, dual), steps, strict=True)
        )

    slack = tf.stack([tf.concat([ones * limit, leeway], axis=0) for limit in (1, BOUND - 1)])
    start = tf.reduce_max(tf.abs(to_points(excess))) + 1e-6
    return tf.while_loop(
        lambda u, slack, dual: tf.reduce_mean(slack * dual) > _GAP,
        improve,
        (tf.zeros_like(ones), slack, start / slack),
        maximum_iterations=_MOST_STEPS,
    )[0]


def _inverse(matrices: tf.Tensor) -> tf.Tensor:
    """Invert positive definite matrices by Gauss-Jordan sweeps, which suit XLA."""

    def sweep(k: tf.Tensor, matrices: tf.Tensor) -> tuple:
        unit = tf.one_hot(k, RANK + 1, dtype=tf.float64)
        row = tf.gather(matrices, k, axis=1)
        pivot = tf.gather(row, k, axis=1)[:, None, None]
        row = row * (1 - unit) - unit
        kept = matrices * (1 - unit) * (1 - unit)[:, None]
        return k + 1, kept - row[:, :, None] * row[:, None, :] / pivot

    return -tf.while_loop(lambda k, _: k <= RANK, sweep, (0, matrices))[1]
