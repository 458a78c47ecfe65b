"""Metrics, intervals and calibration, on arrays. Nothing here imports Keras."""
