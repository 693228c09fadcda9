"""Pretrained networks as the body of a model, for pictures and for text."""
