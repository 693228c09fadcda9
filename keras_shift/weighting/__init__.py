"""Importance weights, p_target(x) / p_source(x), and model selection with them."""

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
