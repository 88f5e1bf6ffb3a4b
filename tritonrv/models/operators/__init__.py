"""Our own operator library, in Triton. Compiled models and `torch.compile` both use it.

An *operator* is a small record of what never changes, such as a convolution's strides. It says what its results are,
and which launches compute them. To torch it is one opaque op.

    operator.py            what an operator is, and how torch calls one
    epilogue.py            the bias, residual and activation that are fused into a layer
    panels.py              the layout of packed weights
    matmul.py              linear layers, pointwise convolutions and products of two activations
    convolution.py         any other convolution, as a product whose rows are pixels
    depthwise.py           convolutions that keep their channels apart
    convolution_layers.py  torch's convolution in terms of those three
    copying.py             a change of layout, with a border of zeros
    overwriting.py         new values for a slice of the state
    rotation.py            rotary position embedding
    attention.py           scaled dot-product attention
    quantised/             linear layers and embeddings with weights in fewer bits
    sorting.py             `sort` and `topk`

Images are channels last, so that vectors run along the channels. The kernels' block sizes matter little, since
`compiler/contraction/` blocks each product for itself. They only say how finely harts can share the work.
"""
