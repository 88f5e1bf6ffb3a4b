"""A graph of launches, and the C function that makes them in turn. Models and whole programs both end here.

formulas.py  integers that depend on the run-time sizes
graph.py     the launches, and the buffers that they use
plan.py      where each buffer lies
tables.py    the graph and its plan as the tables of templates/graph/
library.py   the static library and its header
"""
