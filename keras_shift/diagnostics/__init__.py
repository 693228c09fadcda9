"""Find out whether data has shifted, and how a network's features respond."""

from .divergence import kl_matrix, plot_kl_matrix
from .permutation import FeatureShift, ShiftTest, shift_test
from .shift_report import ClassShareTest, ShiftReport, diagnose_shift

__all__ = [
    "ClassShareTest",
    "FeatureShift",
    "ShiftReport",
    "ShiftTest",
    "diagnose_shift",
    "kl_matrix",
    "plot_kl_matrix",
    "shift_test",
]
