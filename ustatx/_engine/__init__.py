"""Executes operations on the matrix of a term. The planner chooses a subquadratic algorithm or a back end."""
