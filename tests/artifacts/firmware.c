/* Calls an exported model twice with new inputs, and exits with 0 if both results are right.
 * The test puts the model's header before this file.
 */

static _Alignas(16) float x[SCRIPT_COUNT_in_x], out[SCRIPT_COUNT_out_out];
static _Alignas(64) volatile char workspace[SCRIPT_WORKSPACE_BYTES];

static int works(float scale)
{
    for (unsigned long at = 0; at < sizeof workspace; at++)
        workspace[at] = 0x7f;
    for (int at = 0; at < 100; at++)
        x[at] = scale * at;
    if (script_run(x, out, (void *)workspace))
        return 0;
    for (int at = 0; at < 100; at++)
        if (out[at] != scale * at + 3 * at + 5)
            return 0;
    return 1;
}

static _Alignas(16) char stack[SCRIPT_STACK_BYTES * 8 + 256] __attribute__((used));

/* QEMU's test device ends the run. */
void finish(void) { *(volatile unsigned *)0x100000 = works(2) && works(-3) ? 0x5555 : 0x13333; }

__attribute__((naked, section(".text.start"))) void _start(void)
{
    __asm__("li t0, 0x2200; csrs mstatus, t0; lla sp, stack + %0; call finish; 1: j 1b" : : "i"(sizeof stack));
}
