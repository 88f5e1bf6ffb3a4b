/* Start-up. The program runs on the first hart, in machine mode, with no interrupts and no paging. */
#include "settings.h"

#define ALL_BUT_SP 1,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31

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
#ifdef EMULATES
    /* A simulator traps on a vendor's dot instructions. `emulate` carries one out, and the program goes on after it. */
    csrw mscratch, sp
    lla sp, trapped_registers
    .irp r, ALL_BUT_SP
    sd x\r, \r * 8(sp)
    .endr
    csrr t0, mscratch
    sd t0, 2 * 8(sp)
    mv a0, sp
    call emulate
    beqz a0, 1f
    csrr t0, mepc
    addi t0, t0, 4
    csrw mepc, t0
    .irp r, ALL_BUT_SP, 2
    ld x\r, \r * 8(sp)
    .endr
    mret

    .pushsection .bss
    .p2align 4
    .zero 2048 /* the emulator's stack */
trapped_registers:
    .zero 32 * 8
    .popsection
1:
#endif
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
