"""The maths: a module for each method, named as in --method."""
