"""Reports, built from records alone. Nothing here imports TensorFlow."""
