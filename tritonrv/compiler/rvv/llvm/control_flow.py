"""Loops and branches as basic blocks and phis. Each method leaves the builder in the block that is written next."""

from collections.abc import Sequence

from tritonrv.compiler.rvv.llvm.builder import LLVMBuilder
from tritonrv.compiler.rvv.llvm.syntax import LLVMValue


class Loop:
    """A loop that tests before each iteration. Its own instructions take the source position at which it was made.

    loop = Loop(builder, "for", inits)
    ...                                  # the test, which reads `loop.state`
    loop.continue_if(condition)
    ...                                  # the body
    loop.repeat_with(next_state)
    ...                                  # what follows, which sees `loop.state` as the failed test saw it
    """

    def __init__(self, builder: LLVMBuilder, name: str, inits: Sequence[LLVMValue]) -> None:
        self._builder = builder
        self._location = builder.location
        self._test, self._body, self._done = (builder.new_block(f"{name}.{part}") for part in ("test", "body", "done"))
        entry = builder.block
        builder.jump(self._test)
        builder.block = self._test
        self._phis = [builder.phi((init, entry)) for init in inits]
        self.state = [phi.result for phi in self._phis]

    def continue_if(self, condition: LLVMValue) -> None:
        self._builder.location = self._location
        self._builder.branch(condition, self._body, self._done)
        self._builder.block = self._body

    def repeat_with(self, next_state: Sequence[LLVMValue]) -> None:
        for phi, value in zip(self._phis, next_state, strict=True):
            phi.incoming.append((value, self._builder.block))
        self._builder.location = self._location
        self._builder.jump(self._test)
        self._builder.block = self._done


class Branch:
    """An `if` with two sides, which each give the same number of values.

    branch = Branch(builder, condition)
    ...                                  # the side for a true condition
    branch.end_then(values)
    ...                                  # the other side
    results = branch.end_else(other_values)
    """

    def __init__(self, builder: LLVMBuilder, condition: LLVMValue, rare: bool = False) -> None:
        self._builder = builder
        then, self._else, self._done = (builder.new_block(name) for name in ("then", "else", "endif"))
        builder.branch(condition, then, self._else, rare)
        builder.block = then

    def end_then(self, values: Sequence[LLVMValue]) -> None:
        self._from_then = [(value, self._builder.block) for value in values]
        self._builder.jump(self._done)
        self._builder.block = self._else

    def end_else(self, values: Sequence[LLVMValue]) -> list[LLVMValue]:
        from_else = [(value, self._builder.block) for value in values]
        self._builder.jump(self._done)
        self._builder.block = self._done
        return [self._builder.phi(*incoming).result for incoming in zip(self._from_then, from_else, strict=True)]
