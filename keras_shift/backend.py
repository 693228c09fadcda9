"""Importing this module refuses a Keras that does not run on TensorFlow."""

_REMEDY = (
    "keras-shift runs on Keras's TensorFlow backend, but Keras is set to {backend}. Set the "
    'environment variable KERAS_BACKEND=tensorflow before Keras is imported, or put "backend": '
    '"tensorflow" in ~/.keras/keras.json.'
)

try:
    import keras
except ModuleNotFoundError as error:
    # Keras imports its backend at once, and fails if that is not installed.
    if error.name not in ("jax", "torch", "openvino"):
        raise
    raise ImportError(_REMEDY.format(backend=f"one that needs {error.name}")) from error

if keras.config.backend() != "tensorflow":
    raise ImportError(_REMEDY.format(backend=repr(keras.config.backend())))
