"""Keras graphs, layers, losses and pretrained weights."""
