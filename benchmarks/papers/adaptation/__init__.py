"""Adapting a trained network to samples and streams with any mix of classes."""
