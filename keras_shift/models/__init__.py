"""Models that wrap a Keras network and train it under shift."""
