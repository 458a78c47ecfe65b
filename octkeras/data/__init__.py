"""From files to cases, splits and prepared pixels. Nothing here imports Keras."""
