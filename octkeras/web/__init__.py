"""The labelling page and the prediction page, and the server that shows them on this machine."""
