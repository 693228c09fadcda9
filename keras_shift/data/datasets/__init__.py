"""Research data: the KEEL sets, image datasets and their corruptions, and sensor recordings."""
