"""The 19 corruptions of Hendrycks and Dietterich (2019), for any image array."""

from keras_shift.data.corruptions._corrupt import CORRUPTIONS, corrupt

__all__ = ["CORRUPTIONS", "corrupt"]
