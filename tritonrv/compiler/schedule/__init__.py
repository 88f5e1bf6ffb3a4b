"""Decides how tile IR will run, and writes each decision into the IR.

    row_blocks.py       how many rows of a large tile a sequence of roots takes at a time
    transposed_dots.py  which dots give each row of their result a lane
    carried_tiles.py    the tiles that a loop or a branch hands on go to scratch buffers
    materialise.py      which other tiles are computed once, into scratch buffers
    fusion.py           which roots share a loop nest
    loops.py            each nest's loop order and vector axis; it gives the nest its `Schedule`
    flattening.py, register_tile.py, reductions.py, locality.py, inner_loops.py    the parts of that choice

`nest_analysis.py` has the facts about one nest that both scheduling and code generation work from, and
`traffic.py` describes accesses to the cost model.
"""
