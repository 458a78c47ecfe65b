"""The report page, its figures and the methods paragraph. Nothing here imports Keras."""
