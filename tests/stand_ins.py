"""Tiny backbones, and the pictures and tickets that they can tell apart."""

import keras
import numpy as np
import pandas as pd
from keras import layers
from PIL import Image

WORDS = {
    "billing": ["refund", "invoice", "charge"],
    "login": ["password", "locked", "account"],
    "post": ["parcel", "courier", "späť"],
}
FILLERS = ["please", "help", "my", "the", "today", "again", "urgent", "thanks"]
SECRET = "Zebediah"
SHADES = {"dark": 40, "mid": 125, "pale": 215}


def for_pictures():
    """Takes colour from 0 to 255, in two stages. Its features rise and fall with brightness."""
    inputs = keras.Input((None, None, 3))
    x = layers.Rescaling(1 / 16, -8)(inputs)
    for stage, width in enumerate((6, 8)):
        start = keras.initializers.HeNormal(stage)
        starts = {"kernel_initializer": start, "bias_initializer": keras.initializers.Constant(2)}
        x = layers.Conv2D(width, 2, 2, name=f"stage{stage}", **starts)(x)
        x = layers.ReLU()(layers.BatchNormalization(name=f"norm{stage}")(x))
    return keras.Model(inputs, layers.Dropout(0.1)(x), name="tiny")


def for_text():
    words = [word for each in WORDS.values() for word in each] + FILLERS
    start = keras.initializers.RandomNormal(stddev=4, seed=0)
    return keras.Sequential(
        [
            keras.Input((), dtype="string"),
            layers.TextVectorization(vocabulary=words),
            layers.Embedding(len(words) + 2, 16, start, mask_zero=True),
        ],
        name="words",
    )


def write_pictures(folder, classes, seed=0, mode="L", each=20):
    rng = np.random.default_rng(seed)
    for name in classes:
        (folder / name).mkdir(parents=True)
        for number in range(each):
            values = rng.normal(SHADES[name], 8, (8, 8)).clip(0, 255).astype(np.uint8)
            Image.fromarray(values).convert(mode).save(folder / name / f"{number}.png")
    return folder


def tickets(intents, seed=0, each=30):
    rng = np.random.default_rng(seed)
    rows = [
        (" ".join([*rng.choice(FILLERS, 2), *rng.choice(WORDS[name], 3), f"{SECRET}{n}"]), name)
        for name in intents
        for n in range(each)
    ]
    table = pd.DataFrame(rows, columns=["body", "intent"])
    return table.assign(age=rng.normal(40, 9, len(rows)), plan=rng.choice(["a", "b"], len(rows)))
