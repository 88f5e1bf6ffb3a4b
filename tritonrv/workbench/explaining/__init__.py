"""Where a kernel's time goes. `asm` shows an explanation, `bench` puts it in its page, and `build` in its ELF."""
