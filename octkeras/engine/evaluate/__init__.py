"""Scoring finished models on labelled data, and comparing their scores."""
