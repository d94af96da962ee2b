"""A function for each command. Its signature and docstring are its flags and its --help."""
