"""Facts about a kernel. Nothing in this package changes the IR.

Read the first three files in order, as the others build on them.

    expressions.py     index expressions: integers as polynomials in the loop variables
    tile_graph.py      which elements each op reads to compute one of its own
    indexing.py        addresses as index expressions, and masks as conditions on them

    strides.py         how an address changes from one vector lane to the next
    sliding.py         which loops only slide a tile along
    pointers.py        which parameter or buffer a pointer comes from, and so which accesses may alias
    dependence.py      which accesses touch the same bytes, and in which iterations
    demand.py          which parts of a scratch tile are ever read
    dot_operands.py    which operands of a dot can be read where they lie
    combiners.py       what the region of a reduction does
    ranges/            how large an integer can be
    uses.py, positions.py, arena.py    use counts, program order, and memory shared by lifetime
"""
