/* Start-up. The program runs on the first hart, in machine mode, with no interrupts and no paging. */
#include "settings.h"

    .equ MSTATUS_MIE, 1 << 3
    .equ MSTATUS_VS_INITIAL, 1 << 9
    .equ MSTATUS_FS_INITIAL, 1 << 13
    .equ MSTATUS_MPRV, 1 << 17

/* This file is tritonrv's, and has the macro `write_back_data_cache`. */
    .include "xuantie.s"

    .macro write_csrs number, value, others:vararg
    .ifnb \number
    li t0, \value
    csrw \number, t0
    write_csrs \others
    .endif
    .endm

    .section .text.start, "ax"
    .globl _start, halt
_start:
    csrw mie, zero
    li t0, MSTATUS_MPRV | MSTATUS_MIE
    csrc mstatus, t0
    csrr t0, mhartid
    bnez t0, halt

    /* The board's own CSRs turn on its caches. An access to one that this machine lacks is skipped, so that a simulator
     * can rehearse a real board's program. The handler that skips it takes every instruction to be four bytes long. */
    .option push
    .option norvc
    lla t0, skip_instruction
    csrw mtvec, t0
    write_back_data_cache
    write_csrs BOARD_CSRS
    .option pop

    lla t0, trap
    csrw mtvec, t0
    li t0, MSTATUS_FS_INITIAL | MSTATUS_VS_INITIAL
    csrs mstatus, t0
    csrw fcsr, zero
    ld sp, stack_top

    lla t0, bss_start
    lla t1, bss_end
1:  sd zero, 0(t0)
    addi t0, t0, 8
    bltu t0, t1, 1b

    call main
    tail power_off

    .p2align 2
skip_instruction:
    csrr t0, mepc
    addi t0, t0, 4
    csrw mepc, t0
    mret

    .p2align 2
trap:
    lla t0, halt
    csrw mtvec, t0
    ld sp, stack_top
    csrr a0, mcause
    csrr a1, mepc
    tail report_trap

    .p2align 2
halt:
    wfi
    j halt

/* Spike looks for these two symbols, and exits when `tohost` is written. */
    .data
    .globl tohost, fromhost
    .p2align 6
tohost:
    .zero 8
    .size tohost, 8
    .p2align 6
fromhost:
    .zero 8
    .size fromhost, 8
