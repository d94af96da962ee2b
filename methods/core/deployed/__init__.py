"""The maths of a model in use: testing and adapting its intervals, and choosing what to measure."""
