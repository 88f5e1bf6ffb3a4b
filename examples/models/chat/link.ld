/* Everything lies in RAM, where QEMU or a debugger loads it. The command line defines `ram_start`. */
OUTPUT_ARCH(riscv)
ENTRY(_start)

SECTIONS {
    . = ram_start;
    .text : { *(.text.start) *(.text .text.*) }
    .tables : { *(.tables) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    /* The data needs a page of its own, or QEMU would translate the code again after each store. */
    .data : ALIGN(4096) { *(.data .data.* .sdata .sdata.*) }
    /* The model gives these two their contents, so the start-up code does not clear them. */
    .cache (NOLOAD) : { *(.bss.key_value_cache) }
    .workspace (NOLOAD) : { *(.bss.workspace) }
    .bss : ALIGN(8) { bss_start = .; *(.bss .bss.* .sbss .sbss.*) . = ALIGN(8); bss_end = .; }
    /DISCARD/ : { *(.eh_frame) *(.comment) }
}
