"""Inductor writes the kernels that `operators/` lacks. `torch.compile` shares all but the last two files.

backend.py         its settings, and how we become the Triton back end that it writes for
choices.py         steers it to one kernel for each matmul
decompositions.py  ops that it would leave to the host, in simpler ones or in our operators
host_ops.py        finds those that it still leaves
launches.py        a whole graph as calls of kernels, with symbolic sizes
repairs.py         mends what Inductor gets wrong in that
"""
