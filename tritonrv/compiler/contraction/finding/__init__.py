"""Finds the matrix product that a kernel stores. Nothing here changes the IR.

search.py     finds the stores, and calls the others
sums.py       matches the sums behind a store
periods.py    finds the operands that hold several elements in a word
hazards.py    checks that the product may be computed later, and in another order
origins.py    finds where a program's tile lies in the whole result
"""
