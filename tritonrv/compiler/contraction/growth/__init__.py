"""Joins the tiles of several programs into rectangles, and computes them later than the programs would have.

Programs must behave as if they ran in ascending order. Joining keeps to that if the product's stores are the only
effects of the grid, if they write nothing that the grid loads, and if no two tiles write the same address. The first
two are known at compile time. The last depends on strides, so the kernel checks it at run time. Atomics that only add,
or combine in some such way, may come in any order.

Tiles are joined only if they agree in their *keys*: the scalars of the program, beyond its origins, that the product
still needs. A batch's number is a key, and so is the part of K in a split-K grid.

    obstacles.py     what is known at compile time
    collisions.py    the check at run time
    tile_list.py     the list in which tiles are joined
    rounds.py        the loop that takes the grid's place
"""
