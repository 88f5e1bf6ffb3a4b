/* Every hart starts here, with its number in a0. QEMU has cleared the memory. */
    .section .text.start, "ax"
    .globl _start
_start:
    lla t0, failed
    csrw mtvec, t0
    li t0, (1 << 13) | (1 << 9)     /* mstatus.FS and VS */
    csrs mstatus, t0
    ld t0, stack_bytes
    addi t1, a0, 1
    mul t0, t0, t1
    lla sp, stacks
    add sp, sp, t0
    call hart_main
    li t1, 0x5555                   /* what QEMU's test device takes for exit status 0 */
    beqz a0, 1f
    .p2align 2
failed:
    li t1, 0x13333                  /* and for 1 */
1:  li t0, 0x100000
    sw t1, 0(t0)
2:  j 2b
