ENTRY(_start)

SECTIONS {
    . = 0x80000000;
    .text : { *(.text.start) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : ALIGN(4096) { *(.data .data.* .sdata .sdata.*) }
    .bss : ALIGN(8) { bss_start = .; *(.bss .bss.* .sbss .sbss.*) . = ALIGN(8); bss_end = .; }
    .stack (NOLOAD) : ALIGN(16) { . += 64K; stack_top = .; }
}
