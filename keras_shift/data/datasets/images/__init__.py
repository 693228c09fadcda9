"""The papers' 13 image datasets, from .npz files, tensorflow-datasets or their own layouts."""
