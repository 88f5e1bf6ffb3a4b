"""One compiled kernel as files, with no harness around it."""

from tritonrv.image.binary import Binary


def object_files(binary: Binary) -> dict[str, bytes]:
    """Return the object file and its listings, by suffix."""
    return {".o": binary.object, **listing_files(binary)}


def listing_files(binary: Binary) -> dict[str, bytes]:
    """Return the kernel's LLVM IR and its assembly, by suffix."""
    texts = {".ll": binary.compiled.llvm_ir, ".s": binary.asm}
    return {suffix: text.encode(errors="surrogateescape") for suffix, text in texts.items()}
