"""Dividing audited data into training, validation and test cases."""
