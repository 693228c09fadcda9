"""Three sites train one model in turn. Only a `.keras` file travels between them.

The data is scikit-learn's small set of digits. Each site has a third of it, and a scanner that is
mounted its own way round.
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits

import keras_shift as ks


def new_model(strength: float) -> ks.FisherModel:
    keras.utils.set_random_seed(0)
    model = ks.FisherModel(ks.networks.mlp((8, 8), 10, hidden=(100,)), strength=strength, seed=0)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def train_at_site(file: Path, strength: float, x: np.ndarray, y: np.ndarray) -> keras.Model:
    """All that a site has to do. The first one makes the model."""
    model = keras.saving.load_model(file) if file.exists() else new_model(strength)
    model.fit_fragments([(x, y)], epochs=30, verbose=0)  # fit, then consolidate
    model.save(file)
    return model.network


digits = load_digits()
sites = {
    name: (np.rot90(digits.images[turns::3] / 16, turns, axes=(1, 2)), digits.target[turns::3])
    for turns, name in enumerate(("first", "second", "third"))
}
with tempfile.TemporaryDirectory() as folder:
    for title, strength in (("No penalty", 0), ("Fisher penalty", 1)):
        for x, y in sites.values():
            network = train_at_site(Path(folder, f"{title}.keras"), strength, x[:450], y[:450])
        print(f"{title}, after the third site:")
        for name, (x, y) in sites.items():
            accuracy = np.mean(np.argmax(network(x[450:]), axis=1) == y[450:])
            print(f"  {accuracy:.0%} on the {name} site's held-out digits")
