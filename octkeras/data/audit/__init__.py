"""Finding a data set's flaws: copies, leaks and shortcuts."""
