"""The ways to fit one stage. None imports Keras until it solves, since recipes are checked against them."""
