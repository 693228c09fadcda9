"""The trained networks behind the adaptation targets. `norm-sensors` shares the sensor ones."""

import functools
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

import keras_shift as ks

from ..datasets import Source
from ..hardware import Hardware
from ..papers.cache import ModelCache
from ..papers.normalization.recipes import ImageRecipe, SensorRecipe
from ..papers.normalization.tasks import ImageTask, SensorTask, checksum_of
from ..papers.normalization.training import Trainer

IMAGES = ImageRecipe(epochs=5, batch_size=128, learning_rate=0.01, weight_decay=0.05)
SENSORS = SensorRecipe(
    width=0.125,
    epochs=3,
    batch_size=32,
    learning_rate=0.01,
    weight_decay=0.05,
    validation_share=0.1,
    test_share=0.3,
    stride=100,
)


@dataclass
class Bench:
    """The data and trained networks, loaded when first needed. `rows` limits the test images."""

    data_dir: Path
    cache_dir: Path
    rows: int

    @functools.cached_property
    def cifar(self) -> ImageTask:
        dataset = ks.data.load_images("cifar10", self.data_dir, dtype="uint8")
        return ImageTask(Source.of(dataset), IMAGES)

    @functools.cached_property
    def hapt(self) -> "ks.data.Recordings":
        return ks.data.read_recordings(self.data_dir / "hapt.npz")

    @functools.cached_property
    def hapt_checksum(self) -> str:
        return checksum_of(self.hapt)

    def test_pixels(self, rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        dataset = self.cifar.source.dataset
        return np.asarray(dataset.x_test)[:rows], np.asarray(dataset.y_test)[:rows]

    def image_network(self, seed: int) -> keras.Model:
        return self._trained(self.cifar, "small_resnet", seed)

    def sensors(self, seed: int) -> tuple[keras.Model, "ks.data.SubjectSplit"]:
        task = SensorTask(self.hapt, self.hapt_checksum, SENSORS, seed)
        return self._trained(task, "sensor_densenet", seed), task.split

    def _trained(self, task: ImageTask | SensorTask, network: str, seed: int) -> keras.Model:
        trainer = Trainer(task, network, ModelCache(self.cache_dir))
        return trainer.trained("batch", seed, Hardware.find("single"))[0]
