"""What `compare` does: cut a dataset, train with each method, and judge the results."""
