"""The `asm` command: finding the kernels of a file, and showing the explanation of each."""
