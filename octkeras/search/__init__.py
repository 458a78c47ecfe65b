"""The hyperparameter search of `octkeras tune`. Start at search.py, whose loop asks oracle.py for each next trial."""
