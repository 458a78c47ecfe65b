"""Fitting a recipe: what is frozen runs once, and only what follows it is trained."""
