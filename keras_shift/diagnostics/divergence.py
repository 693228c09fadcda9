"""The KL divergence between each pair of fragments, and its heat map."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from .fragment_inputs import FragmentInputs, read

_CHUNK = 2048
_MOST_TICKS = 25
_MOST_NUMBERED = 10


def kl_matrix(fragments: Iterable[Any]) -> np.ndarray:
    """The Kullback-Leibler divergence between each pair of fragments, in nats per feature.

    Each feature of each fragment is taken as a Gaussian:

        KL(P ‖ Q) = ½ [log(σ_Q² / σ_P²) + (σ_P² + (μ_P − μ_Q)²) / σ_Q² − 1]

    The result is the mean over the features that vary. It measures size, not significance: small
    fragments of one distribution also diverge. Missing values are left out. A feature that is
    constant within a fragment of n rows gets 1 / (n + 1) of its overall variance there.

    Args:
        fragments: Two or more arrays or DataFrames, or `(x, y)` pairs.

    Returns:
        A square array whose entry [i, j] is KL(fragment i ‖ fragment j).

    Example:
        >>> kl_matrix([[-1.0, 1.0], [0.0, 2.0]])
        array([[0. , 0.5],
               [0.5, 0. ]])
    """
    return divergences(read(fragments)[0])


def divergences(fragments: FragmentInputs) -> np.ndarray:
    """`kl_matrix`, for fragments that have been read."""
    count, mean, variance = np.stack(
        [_moments(fragments, i) for i in range(len(fragments.sizes))], axis=1
    )
    shares = count / np.maximum(count.sum(axis=0), 1)
    centre = (shares * mean).sum(axis=0)
    overall = (shares * (variance + (mean - centre) ** 2)).sum(axis=0)
    usable = (count > 0) & (overall > (1e-14 * centre) ** 2)
    variance = np.where(variance > 0, variance, overall / (count + 1))
    variance[~usable] = 1

    matrix = np.zeros((len(mean), len(mean)))
    for i, row in enumerate(matrix):
        ratio = variance[i] / variance
        each = (ratio - np.log(ratio) - 1 + (mean[i] - mean) ** 2 / variance) / 2
        both = usable[i] & usable
        row[:] = (each * both).sum(axis=1) / np.maximum(both.sum(axis=1), 1)
    return np.maximum(matrix, 0)


def _moments(fragments: FragmentInputs, index: int) -> np.ndarray:
    """Each feature's count, mean and variance, in one pass and bounded memory."""
    count, total, squares = np.zeros((3, len(fragments.feature_names)))
    origin = np.full_like(count, np.nan)  # a value of the feature, so that a constant gives 0
    for start in range(0, fragments.sizes[index], _CHUNK):
        x = fragments.matrix(index, slice(start, start + _CHUNK))
        origin = np.where(np.isnan(origin), np.fmax.reduce(x), origin)
        missing = np.isnan(x)
        x = x - origin
        x[missing] = 0
        count += len(x) - missing.sum(axis=0)
        total += x.sum(axis=0)
        squares += np.einsum("ij,ij->j", x, x)
    offset = total / np.maximum(count, 1)
    variance = squares / np.maximum(count, 1) - offset**2
    return np.stack([count, np.nan_to_num(origin) + offset, variance])


def plot_kl_matrix(
    matrix: Any, names: Sequence[Any] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Draw a `kl_matrix` as a heat map.

    Args:
        matrix: The divergences.
        names: The fragments' names. By default they are numbered from 1.
        ax: Axes to draw on. By default a new figure is made, without pyplot.

    Returns:
        The figure.

    Example:
        >>> figure = plot_kl_matrix([[0, 0.5], [0.4, 0]], ["May", "June"])
        >>> figure.savefig("shift.png")  # doctest: +SKIP
    """
    matrix = np.asarray(matrix, dtype=float)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"`matrix` must be square. Received shape {matrix.shape}.")
    count = len(matrix)
    labels = [str(name) for name in (range(1, count + 1) if names is None else names)]
    if len(labels) != count:
        raise ValueError(f"`names` must name all {count} fragments. Received {len(labels)} names.")
    labels = [label if len(label) <= 20 else f"{label[:19]}…" for label in labels]

    if ax is None:
        side = np.clip(2.5 + 0.4 * count, 4, 6.5)
        ax = Figure(figsize=(side + 1.2, side), layout="constrained").add_subplot()
    # A divergence grows as the square of a shift, so its root keeps small shifts visible.
    norm = PowerNorm(0.5, vmin=0, vmax=matrix.max() or 1)
    image = ax.imshow(matrix, cmap="Blues", norm=norm)
    ax.figure.colorbar(image, ax=ax, label="KL(P ‖ Q), nats per feature", shrink=0.85)
    ticks = range(0, count, -(-count // _MOST_TICKS))
    shown = [labels[i] for i in ticks]
    angle, side = (40, "right") if max(map(len, shown)) > 3 else (0, "center")
    ax.set_xticks(ticks, shown, parse_math=False, rotation_mode="anchor", rotation=angle, ha=side)
    ax.set_yticks(ticks, shown, parse_math=False)
    ax.set(xlabel="Fragment Q", ylabel="Fragment P")
    if count <= _MOST_NUMBERED:
        for (i, j), value in np.ndenumerate(matrix):
            text = f"{value:.0f}" if 10 <= value < 1e4 else f"{value:.2g}"
            colour = "white" if norm(value) > 0.6 else "black"
            ax.text(j, i, text, ha="center", va="center", color=colour, fontsize=8)
    return ax.figure  # type: ignore[return-value]
