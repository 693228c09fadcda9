"""Checking a `.keras` file that someone else made, before Keras reads it and while it does."""
