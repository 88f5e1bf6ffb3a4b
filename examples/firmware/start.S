/* Start-up. All that the kernels need of it is a stack, and the floating-point and vector units on. */
    .section .text.start, "ax"
    .globl _start
_start:
    csrr t0, mhartid                /* Only the first hart runs main. Any others wait for ever. */
    bnez t0, 4f
    lla t0, trapped
    csrw mtvec, t0
    lla sp, stack_top
    li t0, (1 << 13) | (1 << 9)     /* mstatus.FS and VS */
    csrs mstatus, t0

    lla t0, bss_start
    lla t1, bss_end
1:  bgeu t0, t1, 2f
    sd zero, 0(t0)
    addi t0, t0, 8
    j 1b

2:  call main
    li t1, 0x5555                   /* what QEMU's test device takes for exit status 0 */
    beqz a0, 3f
    .p2align 2
trapped:
    li t1, 0x13333                  /* and for 1 */
3:  li t0, 0x100000
    sw t1, 0(t0)
4:  j 4b
