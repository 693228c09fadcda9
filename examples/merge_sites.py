"""Three sites train at the same time, each in a process of its own. They share only files.

The data is scikit-learn's small set of digits. Each site has a third of it, and a scanner that is
mounted its own way round. A site runs `python merge_sites.py NUMBER FOLDER`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits

import keras_shift as ks

SITES, TRAINING_ROWS = range(3), 450


def digits_of(site: int) -> tuple[np.ndarray, np.ndarray]:
    digits = load_digits()
    return np.rot90(digits.images[site::3] / 16, site, axes=(1, 2)), digits.target[site::3]


def train_at_site(site: int, folder: Path) -> None:
    """All that a site has to do."""
    x, y = digits_of(site)
    model = keras.saving.load_model(folder / "start.keras")
    model.fit_fragments([(x[:TRAINING_ROWS], y[:TRAINING_ROWS])], epochs=30, verbose=0)
    model.save(folder / f"site-{site}.keras")


def report(title: str, network: keras.Model) -> None:
    scores = [
        np.mean(np.argmax(network(x[TRAINING_ROWS:]), axis=1) == y[TRAINING_ROWS:])
        for x, y in map(digits_of, SITES)
    ]
    print(f"{title}: {', '.join(f'{score:.0%}' for score in scores)} on the sites' held-out digits")


def coordinate(folder: Path) -> None:
    keras.utils.set_random_seed(0)
    start = ks.FisherModel(ks.networks.mlp((8, 8), 10, hidden=(100,)), rehearsal="moments", seed=0)
    start.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    start.save(folder / "start.keras")

    jobs = [subprocess.Popen([sys.executable, __file__, str(site), folder]) for site in SITES]
    if any([job.wait() for job in jobs]):  # noqa: C419 - wait for every one
        sys.exit("A site failed.")

    sites = [keras.saving.load_model(folder / f"site-{site}.keras") for site in SITES]
    report("The first site alone", sites[0].network)
    weights = zip(*(site.network.get_weights() for site in sites), strict=True)
    start.network.set_weights([np.mean(each, axis=0) for each in weights])
    report("The average of the weights", start.network)
    report("ks.merge", ks.merge(sites, verbose=0).network)


if len(sys.argv) == 3:
    train_at_site(int(sys.argv[1]), Path(sys.argv[2]))
else:
    with tempfile.TemporaryDirectory() as name:
        coordinate(Path(name))
