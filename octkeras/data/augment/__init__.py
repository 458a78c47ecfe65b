"""Data augmentation: the random changes that give further views of a prepared picture."""
