"""Inference: from the files of DATA to the keys that its manifest does not state. Nothing here makes a case."""
