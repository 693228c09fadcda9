"""Write models in one environment and go on from them in another, whose Keras differs.

Run `write FOLDER` in the first, and `read FOLDER` in the second.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from keras import layers, ops

import keras_shift as ks


def site(seed: int) -> pd.DataFrame:
    table = pd.DataFrame(np.random.default_rng(seed).normal(size=(60, 8))).add_prefix("x")
    return table.assign(y=np.where(table["x0"] > 0, "yes", "no"))


def networks() -> Iterator[tuple[str, keras.Model | None]]:
    yield "default", None
    inner = keras.Sequential([layers.Dense(4, "tanh"), layers.BatchNormalization()])
    yield "nested", keras.Sequential([inner, layers.Dropout(0.1), layers.Dense(2, "softmax")])

    inputs = keras.Input((8,))
    x = layers.Conv1D(4, 2, kernel_regularizer="l2")(layers.Reshape((4, 2))(inputs))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 2)(x, x))
    x = layers.GroupQueryAttention(2, 2, 1)(x, x)
    x = layers.TimeDistributed(layers.Dense(4, keras.activations.gelu))(x)
    parts = [ops.amax(x, axis=1), ops.top_k(x[:, 0], 2)[0], layers.Bidirectional(layers.GRU(2))(x)]
    yield "graph", keras.Model(inputs, layers.Dense(2)(ops.concatenate(parts, axis=1)))


def main(action: str, folder: Path) -> None:
    """The reader must give the writer's answers, and after another site too, as memory decides."""
    folder.mkdir(exist_ok=True)
    for name, network in networks():
        path = folder / f"{name}.keras"
        if action == "write":
            ks.TabularModel.start(site(0), network, target="y").trained_on(site(0), 2).save(path)
        model = ks.TabularModel.load(path)
        found = [each.predict_proba(site(2)) for each in (model, model.trained_on(site(1), 2))]
        if action == "write":
            np.save(path.with_suffix(".npy"), found)
        gaps = np.abs(found - np.load(path.with_suffix(".npy"))).max(axis=(1, 2))
        print(f"Keras {keras.__version__}, {action} {name}: {gaps[0]:.1g}, then {gaps[1]:.1g}")
        assert gaps[0] < 1e-5 and gaps[1] < 0.01


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
