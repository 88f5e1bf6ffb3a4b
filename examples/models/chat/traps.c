/* What start.S calls after a trap. */
#include <stdint.h>

#include "board.h"
#include "console.h"
#include "settings.h"

enum { ILLEGAL_INSTRUCTION = 2 };

#ifdef EMULATES
#include "emulator.h" /* This file is tritonrv's. */

/* Returns 1 if the trap was for an instruction that it has now carried out. `x` holds the integer registers. */
int emulate(const uint64_t *x)
{
    uint64_t cause, instruction;
    __asm__ volatile("csrr %0, mcause\ncsrr %1, mtval" : "=r"(cause), "=r"(instruction));
    return cause == ILLEGAL_INSTRUCTION && emulate_dot_instruction(instruction, x);
}
#endif

/* An instruction belongs to an extension if `(instruction & mask) == match`. The list ends with no name. */
static const struct extension {
    const char *name;
    uint32_t mask, match;
} needed_extensions[] = {NEEDED_EXTENSIONS {0}};

static void name_missing_extension(uint64_t address)
{
    const volatile uint16_t *halves = (const uint16_t *)address; /* an instruction may be aligned to only two bytes */
    uint32_t instruction = (uint32_t)halves[1] << 16 | halves[0];
    for (const struct extension *extension = needed_extensions; extension->name; extension++) {
        if ((instruction & extension->mask) == extension->match) {
            print("[This program needs the extension ");
            print(extension->name);
            print(", which the core lacks.]\n");
        }
    }
}

_Noreturn void report_trap(uint64_t cause, uint64_t address)
{
    print("\n[The core trapped, with mcause ");
    print_number(cause, 10);
    print(" at 0x");
    print_number(address, 16);
    print(".]\n");
    if (cause == ILLEGAL_INSTRUCTION)
        name_missing_extension(address);
    power_off(1);
}
