"""Compiles a matrix product as a whole, whatever block sizes and layouts its author chose.

A kernel for a GPU computes one small tile of the result in each program. This stage finds the product behind those
tiles, *grows* it to a rectangle of many programs, and writes the loops of BLIS round a microkernel. What it writes is
ordinary tile IR, so the later stages make the code. Read the files in this order:

    product.py       what a product is: sums of terms, and the stores that follow them
    finding.py       finds one in a kernel
    reindexing.py    computes one of its operands, or its epilogue, at any rows and columns
    origins.py       finds where a program's tile lies in the whole result
    depth.py         finds how many steps a term takes along K
    survey.py        describes the operands to the cost model
    planning.py      chooses a microkernel, the cache blocks and what to pack, for the sizes of a launch
    sizes.py         tells the host those sizes
    microkernels/    the table of microkernels
    operands.py      reads an operand where it lies, or packs it
    blocking.py      writes the loops for one rectangle
    growth.py        says when the tiles of several programs may be joined
    joining.py       writes the code that joins them at run time
    stage.py         puts these together
"""
