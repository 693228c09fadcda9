"""Three sites train one model in turn. Only a `.keras` file travels between them.

The sites are made up: each sees the same task through a sensor that is turned by its own angle.
"""

import tempfile
from pathlib import Path

import keras
import numpy as np

import keras_shift as ks

ANGLES = {"north": 0.0, "east": 1.0, "south": 2.0}
rng = np.random.default_rng(0)
PATTERNS = rng.normal(size=(4, 6))


def site_data(angle: float, rows: int = 600) -> tuple[np.ndarray, np.ndarray]:
    y = rng.integers(4, size=rows)
    signal = PATTERNS[y] + rng.normal(size=(rows, 6))
    turned = signal * np.exp(1j * angle * np.arange(1, 7))
    return np.hstack([turned.real, turned.imag]), y


def new_model(strength: float) -> ks.FisherModel:
    keras.utils.set_random_seed(0)
    model = ks.FisherModel(ks.networks.mlp(12, 4, hidden=(32,)), strength=strength, seed=0)
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(True))
    return model


def train_at_site(file: Path, strength: float, x: np.ndarray, y: np.ndarray) -> keras.Model:
    """All that a site has to do. The first one makes the model."""
    model = keras.saving.load_model(file) if file.exists() else new_model(strength)
    model.fit_fragments([(x, y)], epochs=20, verbose=0)  # fit, then consolidate
    model.save(file)
    return model.network


training = {site: site_data(angle) for site, angle in ANGLES.items()}
tests = {site: site_data(angle) for site, angle in ANGLES.items()}
with tempfile.TemporaryDirectory() as folder:
    for title, strength in (("No penalty", 0), ("Fisher penalty", 1)):
        file = Path(folder, f"strength-{strength}.keras")
        for x, y in training.values():
            network = train_at_site(file, strength, x, y)
        scores = [
            f"{s} {np.mean(np.argmax(network(x), 1) == y):.0%}" for s, (x, y) in tests.items()
        ]
        print(f"{title}, accuracy after the last site: {', '.join(scores)}")
