"""Linear layers and embeddings whose weights are stored in fewer bits. A linear layer in fp16 is a plain `Matmul`.

matrix.py          such a matrix in torch, and how one is rounded
layout.py          how it is packed
activations.py     rounds a layer's input, block by block
linear.py          the operator for a linear layer with integer weights
blockwise.py       its kernel, which sums each block in 16 bits
by_instruction.py  its kernels for a core with a dot or a matrix instruction
tiles.py           lays out the activations and the scales for a matrix instruction
packing.py         the same layer for `torch.compile`, whose weights aren't known beforehand
embedding.py       looks rows up in the same layout, so that a tied matrix is stored once
"""
