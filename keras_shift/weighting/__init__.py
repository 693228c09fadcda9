"""Importance weights, p_target(x) / p_source(x), and model selection with them.

The source is the training data, and the target is the data that the model will meet. `KMM`,
`ULSIF`, `KLIEP` and `ClassifierRatio` each estimate the weights from the two samples' inputs, with
no labels. Pass their `weights_` to `fit` as `sample_weight`, or to `iwcv` to choose a model.
"""

from .classifier_ratio import ClassifierRatio
from .cross_validation import IWCVResult, iwcv
from .kliep import KLIEP
from .kmm import KMM
from .ulsif import ULSIF
from .weights import CollapsedWeightsWarning, effective_sample_size, flatten

__all__ = [
    "KLIEP",
    "KMM",
    "ULSIF",
    "ClassifierRatio",
    "CollapsedWeightsWarning",
    "IWCVResult",
    "effective_sample_size",
    "flatten",
    "iwcv",
]
