"""Writes the loop IR of a scheduled kernel. It follows each nest's `Schedule`, and weighs no alternatives.

Loop bounds, remainders and the form of each access follow from the schedule by fixed rules.

`kernel.py` walks the kernel and calls `loops/nests.py` for each nest. That writes the loops, and runs the roots in
the innermost one. A root asks its `Scope` for the elements that it needs, and `values/elements.py` computes them.

    loops/       the loops of a nest: strip-mining, reductions and scans
    values/      the value of one element: arithmetic, memory accesses, dots, and lazy loops and branches
    scope.py     where in the loops the code now stands, what is known there, and what has been computed
    indices.py   index expressions and conditions, as scalar arithmetic
    bounds.py    conditions, as the bounds of a loop
    builder.py   the loop IR's builder

`buffers.py` and `strength.py` are two small passes on the finished loop IR.
"""
