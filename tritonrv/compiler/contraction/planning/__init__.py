"""Chooses how a product runs. The choice is a `ProductPlan`, which affects only speed.

survey.py     describes the operands and the epilogue to the cost model
planner.py    has each microkernel propose plans for some sizes, and takes the cheapest
sizes.py      tells the host those sizes before each launch
"""
