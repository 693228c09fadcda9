"""Training through a dataset's fragments with each method: the experiment behind `compare`."""
