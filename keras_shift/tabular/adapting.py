"""Predicting rows from another device or site, with a reference drawn from the model's memory."""

import keras
import numpy as np

from ..adaptation import ClassStatistics, class_statistics, predict_by_group
from ..compat.internals import all_layers
from ..data import Coding
from ..data.parts import Part
from ..layers import AdaptiveNormalization
from ..models.fisher_model import FisherModel


def reference_of(model: FisherModel, coding: Coding) -> ClassStatistics:
    """What each class looked like in training. Raises `ValueError` if the model cannot adapt."""
    normalizations = keras.layers.BatchNormalization, AdaptiveNormalization
    if not coding.class_names:
        raise ValueError(
            "--adapt is for classes. With a quantity, nothing tells a shift in the inputs from a "
            "real change in the target."
        )
    if not any(isinstance(layer, normalizations) for layer in all_layers(model.network)):
        raise ValueError(
            "--adapt corrects normalization layers, and this network has none. Leave it out, or "
            "train a model with the default network, hidden widths, convnet or small_resnet."
        )
    if model.contents().rehearsal is None:
        raise ValueError(
            "--adapt needs to know what each class looked like, and this model kept nothing of its "
            "data. Leave it out, or train a model with --rehearsal moments."
        )
    return class_statistics(model)


def outputs(
    model: FisherModel, coding: Coding, rows: Part, reference: ClassStatistics
) -> np.ndarray:
    """The network's outputs, adapted to each group of the rows."""
    return predict_by_group(model.network, coding.scale(rows.x), rows.groups, reference=reference)
