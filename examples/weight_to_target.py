"""Train for a target that differs from the training data, in two ways.

First the inputs differ, and unlabelled target inputs are enough to weight the rows. Then 30% of
the labels are wrong, and 100 correct ones let `DIWModel` find them.
"""

import keras
import numpy as np

import keras_shift as ks

rng = np.random.default_rng(0)


def curve(rows: int, mean: float, spread: float) -> tuple[np.ndarray, np.ndarray]:
    x = rng.normal(mean, spread, (rows, 1))
    return x, x[:, 0] ** 2 + rng.normal(0, 0.3, rows)


def shifted_inputs() -> None:
    """A line cannot fit a parabola everywhere, so it matters where it is asked to."""
    x, y = curve(1000, 0, 1)
    x_target, _ = curve(300, 1, 0.5)
    x_test, y_test = curve(1000, 1, 0.5)
    print(ks.diagnostics.diagnose_shift([x, x_target]).summary)

    kmm = ks.weighting.KMM().fit(x, x_target)
    print(f"The weighted rows are worth {kmm.effective_sample_size_:.0f} of {len(x)}.")
    for name, weights in (("equal weights", None), ("KMM's weights", kmm.weights_)):
        keras.utils.set_random_seed(0)
        line = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        line.compile(keras.optimizers.SGD(0.1, momentum=0.7), "mse")
        line.fit(x, y, sample_weight=weights, epochs=10, batch_size=200, verbose=0)
        print(f"  target error with {name}: {line.evaluate(x_test, y_test, verbose=0):.2f}")


def wrong_labels() -> None:
    """An unweighted network learns some of the wrong labels by heart."""
    x = rng.normal(size=(3100, 10))
    truth = (x.sum(axis=1) > 0).astype(int)
    train, clean, test = slice(2000), slice(2000, 2100), slice(2100, None)
    wrong = rng.random(2000) < 0.3
    y = truth[train] ^ wrong
    print(f"{wrong.sum()} of {len(y)} labels are wrong.")

    keras.utils.set_random_seed(0)
    plain = ks.networks.mlp(10, 2, hidden=(32,))
    diw = ks.DIWModel(keras.models.clone_model(plain))
    diw.network.set_weights(plain.get_weights())
    for name, model in (("unweighted", plain), ("DIW", diw)):
        target = {"target_data": (x[clean], truth[clean])} if model is diw else {}
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(0.01), loss)
        model.fit(x[train], y, epochs=10, batch_size=100, verbose=0, **target)
        accuracy = np.mean(np.argmax(model(x[test]), axis=1) == truth[test])
        print(f"  accuracy, {name}: {accuracy:.1%}")
    suspects = np.argsort(diw.row_weights)[:200]
    print(f"  of the 200 rows with the lowest weights, {wrong[suspects].sum()} are wrong")


if __name__ == "__main__":
    shifted_inputs()
    wrong_labels()
