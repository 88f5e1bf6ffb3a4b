"""A device that runs each launch through the front end and the interpreter, and compiles nothing."""

import ctypes
from contextlib import contextmanager

import numpy as np

from tritonrv.compiler.frontend import read_ttir
from tritonrv.compiler.ir.interpreter import Buffer, Memory, interpret
from tritonrv.plugin.activation import activate


class Interpreting:
    def __init__(self):
        self.requests = []

    @property
    def kernel(self):
        return read_ttir(self.requests[-1].ttir)

    def launch(self, request):
        self.requests.append(request)
        buffers = [
            Buffer(x.name, extent.start, np.frombuffer((ctypes.c_char * extent.size).from_address(extent.start), "u1"))
            for x in request.arguments
            if (extent := x.extent) and extent.size
        ]
        interpret(self.kernel, request.grid, [x.value for x in request.arguments], Memory(buffers))


@contextmanager
def interpreting():
    device = Interpreting()
    with activate(device):
        yield device


class _Launched(Exception):
    pass


class _StoppingAtLaunch:
    def launch(self, request):
        raise _Launched(request.ttir)


def kernel_of(workload):
    """The kernel of a workload's first launch, which is not run."""
    try:
        with activate(_StoppingAtLaunch()):
            workload()
    except _Launched as launched:
        return read_ttir(*launched.args)
    raise AssertionError("the workload launched nothing")
