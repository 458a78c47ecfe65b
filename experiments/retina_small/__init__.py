"""How the weights of the backbone `retina-small` are made."""
