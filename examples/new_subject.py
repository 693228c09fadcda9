"""Win back the accuracy that a model loses on new subjects, with no labels and no retraining.

The recordings are made up: three gestures that differ in tempo, seen through sensors whose gain and
offset depend on who wears them. Run it with `python examples/new_subject.py`.
"""

import keras
import numpy as np

import keras_shift as ks

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)


def record(windows: int, gain: float = 1, offset: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Windows of 32 steps and 3 channels from one subject, and the gesture in each."""
    gesture = rng.integers(3, size=windows)
    tempo = np.array([0.4, 0.8, 1.2])[gesture, None, None]
    motion = np.sin(tempo * np.arange(32)[:, None] + rng.uniform(0, 2 * np.pi, (windows, 1, 3)))
    return gain * (motion + rng.normal(0, 0.5, motion.shape)) + offset, gesture


model = keras.Sequential(
    [
        keras.Input((32, 3)),
        keras.layers.Conv1D(16, 7),
        keras.layers.BatchNormalization(momentum=0.9),
        keras.layers.ReLU(),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(3, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
x_train, y_train = record(1000)
model.fit(x_train, y_train, epochs=4, verbose=0)
reference = ks.class_statistics(model, x_train, y_train)  # makes adapting safe for any mix

# One new subject: calibrate once on unlabelled windows, then use the copy like any Keras model.
unlabelled, _ = record(100, offset=3)
calibrated = ks.calibrate(model, unlabelled, reference=reference)
x, y = record(300, offset=3)
print(f"One new subject, as trained:  {model.evaluate(x, y, verbose=0)[1]:.0%}")
print(f"                 calibrated:  {calibrated.evaluate(x, y, verbose=0)[1]:.0%}")

# Several at once: each is normalized by their own statistics.
recordings = [record(300, offset=3), record(300, offset=-2), record(300, gain=2, offset=4)]
x, y = map(np.concatenate, zip(*recordings, strict=True))
subject = np.repeat(["A", "B", "C"], 300)
by_subject = ks.predict_by_group(model, x, subject, reference=reference)
print(f"Three subjects,  as trained:  {model.evaluate(x, y, verbose=0)[1]:.0%}")
print(f"                 by subject:  {np.mean(by_subject.argmax(-1) == y):.0%}")
