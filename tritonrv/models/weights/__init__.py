"""Weights in fewer bits. Everything here is plain torch, and `operators/quantised/` has the kernels.

precision.py  which type the user wants for each layer
torchao.py    finds the matrices that torchao has rounded
choosing.py   gives each linear layer and embedding of a program its matrix
"""
