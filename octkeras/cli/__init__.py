"""The command line: arguments in, one command called, its result printed."""
