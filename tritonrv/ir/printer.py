"""Any stage of the IR as text."""

from tritonrv.ir.nodes import Block, Kernel, Op, Value


def print_kernel(kernel: Kernel) -> str:
    """The kernel as text. Constants are written where they are used."""
    names: dict[Value, str] = {}
    lines: list[str] = []

    def declare(values: list[Value]) -> str:
        for value in values:
            names[value] = f"%{value.name or len(names)}"
        return ", ".join(f"{names[value]}: {value.type}" for value in values)

    def use(values: list[Value]) -> str:
        return ", ".join(repr(v.constant) if v.made_by("const") else names.get(v, "%undefined") for v in values)

    def print_op(op: Op, indent: str) -> None:
        attrs = ", ".join(f"{key}={value!r}" for key, value in op.attrs.items() if value is not False)
        words = [f"{declare(op.results)} =" if op.results else "", op.name, use(op.operands), attrs and f"[{attrs}]"]
        lines.append(indent + " ".join(filter(None, words)))
        for region in op.regions:
            lines[-1] += f" ({declare(region.args)}) {{" if region.args else " {"
            print_block(region, indent)

    def print_block(block: Block, indent: str) -> None:
        for op in block.ops:
            if op.name != "const":
                print_op(op, indent + "  ")
        if block.yields:
            lines.append(f"{indent}  yield {use(block.yields)}")
        lines.append(indent + "}")

    lines.append(f"kernel {kernel.name}({declare(kernel.params)}) {{")
    print_block(kernel.body, "")
    return "\n".join(lines) + "\n"
