"""Three tasks, each with the last layers of a pretrained network.

The layers before those are frozen in every run. So their outputs are computed once, and stand in
for the pictures and texts.
"""

import functools
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from PIL import Image

import keras_shift as ks
from keras_shift.compat.copying import Copier

RESNET, _MINILM = "hf://timm/resnet18.a1_in1k", "hf://sentence-transformers/all-MiniLM-L6-v2"
PIXELS, _TOKENS = 96, 24

Rows = tuple[Any, np.ndarray]


@dataclass(frozen=True)
class Task:
    """Fragments and test rows, as the inputs of `top`, which gives the pooled features."""

    fragments: list[Rows]
    test: Rows
    top: keras.Model

    @property
    def classes(self) -> int:
        return int(self.test[1].max()) + 1

    def new_top(self) -> keras.Model:
        return Copier()(self.top)

    @functools.cached_property
    def frozen(self) -> "Task":
        """The same on the pooled features, which is all that a frozen backbone's head sees."""
        *fragments, test = ((_outputs(self.top, x), y) for x, y in (*self.fragments, self.test))
        features = keras.Input(test[0].shape[1:])
        return Task(fragments, test, keras.Model(features, keras.layers.Identity()(features)))


def taken(rows: Rows, index: Any) -> Rows:
    return keras.tree.map_structure(lambda leaf: leaf[index], rows)


def joined(parts: list[Rows]) -> Rows:
    return keras.tree.map_structure(lambda *leaves: np.concatenate(leaves), *parts)


@functools.lru_cache(maxsize=1)
def prepare(name: str, source: Path | None) -> Task:
    return made_up() if source is None else TASKS[name][1](source)


def pacs(path: Path) -> Task:
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if not name.endswith("/"))
        x = np.array([Image.open(archive.open(name)).convert("RGB") for name in names])
    part, style, thing, _ = np.array([name.split("/") for name in names]).T
    return _of_pictures(
        x, pd.factorize(thing)[0], np.where(part == "train", pd.factorize(style)[0], -1)
    )


def cifar(path: Path) -> Task:
    """3,500 training images in five pairs of classes, and 2,000 test images."""
    data = ks.data.load_images("cifar10", path.parent, dtype="uint8")
    x = np.concatenate([data.x[:3500], np.asarray(data.x_test)[:2000]])
    y = np.concatenate([np.asarray(data.y)[:3500], np.asarray(data.y_test)[:2000]])
    return _of_pictures(x, y, np.where(np.arange(len(y)) < 3500, y // 2, -1))


def clinc(path: Path) -> Task:
    """30 training requests and 15 test requests of each intent, by department."""
    import keras_hub

    by_split = pd.read_csv(path).groupby("split")
    counts = {"train": 30, "test": 15}
    table = pd.concat(by_split.get_group(k).groupby("intent").head(n) for k, n in counts.items())
    preprocessor = keras_hub.models.TextClassifierPreprocessor.from_preset(
        _MINILM, sequence_length=_TOKENS
    )
    tokens = keras.tree.map_structure(np.asarray, preprocessor(table["text"].tolist()))
    backbone = keras_hub.models.Backbone.from_preset(_MINILM)
    trunk = keras.Model(backbone.input, backbone.get_layer("transformer_layer_3").output)
    x = _outputs(trunk, tokens), tokens["padding_mask"].astype("int32")

    inputs = z, mask = keras.Input(x[0].shape[1:]), keras.Input((_TOKENS,), dtype="int32")
    for layer in backbone.transformer_layers[4:]:
        z = layer(z, padding_mask=mask)
    pooled = keras.layers.GlobalAveragePooling1D()(z, mask=keras.ops.cast(mask, "bool"))
    owners = np.where(table["split"] == "train", pd.factorize(table["department"])[0], -1)
    return _task((x, pd.factorize(table["intent"])[0]), owners, keras.Model(inputs, pooled))


def made_up() -> Task:
    rng, y = np.random.default_rng(0), np.arange(160) % 4
    x = np.float32(rng.normal(size=(160, 2, 2, 4)) + 2 * np.eye(4)[y, None, None])
    stack = [keras.layers.Conv2D(8, 1), keras.layers.GlobalAveragePooling2D()]
    top = keras.Sequential([keras.Input((2, 2, 4)), *stack])
    return _task((x, y), np.where(np.arange(160) < 120, y // 2, -1), top)


def _of_pictures(x: np.ndarray, y: np.ndarray, owners: np.ndarray) -> Task:
    import keras_hub

    backbone = keras_hub.models.Backbone.from_preset(RESNET)
    converter = keras_hub.layers.ImageConverter.from_preset(RESNET)
    converter.image_size = (PIXELS, PIXELS)  # a timm preset ignores it as an argument
    middle = backbone.pyramid_outputs["P4"]
    trunk, last_stage = keras.Model(backbone.input, middle), keras.Model(middle, backbone.output)
    maps = _outputs(keras.Sequential([converter, trunk]), np.float32(x))
    for layer in last_stage.layers:
        layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
    stack = [keras.Input(maps.shape[1:]), last_stage, keras.layers.GlobalAveragePooling2D()]
    return _task((maps, y), owners, keras.Sequential(stack))


def _outputs(network: keras.Model, x: Any) -> np.ndarray:
    return network.predict(x, 128, verbose=0)


def _task(rows: Rows, owners: np.ndarray, top: keras.Model) -> Task:
    """`owners` has each row's fragment, or −1 for a test row."""
    test, *fragments = (taken(rows, owners == owner) for owner in np.unique(owners))
    return Task(fragments, test, top)


# Each task's file in the data folder, and its reader.
TASKS: dict[str, tuple[str, Callable[[Path], Task]]] = {
    "pacs": ("pacs.zip", pacs),
    "cifar": ("cifar10.npz", cifar),
    "clinc": ("clinc.csv.gz", clinc),
}
