"""From DATA, as the user has it, to a `Dataset`."""
