"""Find good feature weights for a dev list.

`preparation` turns the list into a plain matrix, a `problem.TuningProblem`. `expected` and `mert`
each search it for the best vector. `cross_validation` chooses how strongly they are regularised,
and `run` joins these steps.
"""
