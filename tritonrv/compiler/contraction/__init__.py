"""Compiles a matrix product as a whole, whatever block sizes and layouts its author chose.

A kernel for a GPU computes one small tile of the result in each program. This stage finds the product behind those
tiles, *grows* it to a rectangle of many programs, and writes the loops of BLIS round a microkernel. What it writes is
ordinary tile IR, so the later stages make the code. Read it in this order:

    product.py       what a product is: sums of terms, and the stores that follow them
    stage.py         the stage itself, which calls all the rest
    finding/         finds a product in a kernel, and where each program's tile lies in it
    reindexing.py    computes an operand, or the epilogue, at any rows and columns
    trial.py         tries that out, and so refuses what can't be blocked
    planning/        chooses a microkernel, the cache blocks and what to pack, for the sizes of a launch
    blocking.py      writes the loops for one rectangle
    result_block.py  keeps the sums of one cache block, and writes the epilogue
    operands.py      reads an operand where it lies, or packs it
    words.py         packs bytes for a dot or a matrix instruction
    compensation.py  keeps a long `tl.sum` accurate
    microkernels/    the table of microkernels
    growth/          joins the tiles of several programs into rectangles, at run time

`builder.py`, `depth.py`, `division.py` and `own_tile.py` are their tools.
"""
