"""From a recipe and labelled cases to a fitted network. Frozen layers run once, and only what follows is trained."""
