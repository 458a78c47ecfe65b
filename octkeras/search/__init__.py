"""The Bayesian search over recipes."""
