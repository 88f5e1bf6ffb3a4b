/* Emulates two vendors' int8 dot instructions, for a simulator that has the vector extension but not these.
 *
 *   xtheadvdot  th.vmaqa*    from XuanTie's XTheadVdot 1.0, in XUANTIE-RV/thead-extension-spec
 *   xsmtvdot    smt.vmadot*  from SpacemiT's matrix extension 0.6, in spacemit-com/docs-ai: the int8 forms, with and
 *                            without a sliding window
 *
 * Firmware can include this file as it is. Define EMULATE_XTHEADVDOT or EMULATE_XSMTVDOT first, and call
 * `emulate_dot_instruction` from the handler for illegal instructions, with the vector unit on. It takes under 1.75 KiB
 * of stack, has no data of its own, uses no float register, and builds for rv64gc.
 *
 * It copies the operands to the stack and multiplies in scalar code. Simulators run that faster than vector code, which
 * would also have to save and restore registers for its own use.
 */

#define EMULATOR_INLINE static inline __attribute__((always_inline))
#define WITH_VECTORS(text) ".option push\n.option arch, +zve64x\n.option norvc\n" text "\n.option pop"

enum { VTYPE_LMUL = 7, VTYPE_SEW = 7 << 3, VTYPE_E32 = 2 << 3, VTYPE_TAIL_AGNOSTIC = 1 << 6 };

/* The state of the vector unit at the trap. */
struct vector_state {
    unsigned long vtype, vl, register_bytes;
};

/* Returns 0 if no vector arithmetic may run in this state: `vill` is set, or an instruction is half done. */
EMULATOR_INLINE int read_vector_state(struct vector_state *state)
{
    unsigned long vstart;
    __asm__ volatile(WITH_VECTORS("csrr %0, vtype\ncsrr %1, vl\ncsrr %2, vlenb\ncsrr %3, vstart")
                     : "=r"(state->vtype), "=r"(state->vl), "=r"(state->register_bytes), "=r"(vstart));
    return (long)state->vtype >= 0 && vstart == 0;
}

/* Prepares for `copy_from_register` and `copy_to_register`. Simulators move an element at a time, so the widest
 * elements are the fastest. */
EMULATOR_INLINE void begin_copies(void)
{
    __asm__ volatile(WITH_VECTORS("vsetvli t0, zero, e64, m1, ta, ma") : : : "t0");
}

EMULATOR_INLINE void end_copies(const struct vector_state *state)
{
    __asm__ volatile(WITH_VECTORS("vsetvl zero, %0, %1") : : "r"(state->vl), "r"(state->vtype));
}

/* A vector register's number is part of an instruction, so this jumps into a table with 8 bytes of code for each. */
#define ACCESS_REGISTER(access, number, address)                                                                       \
    __asm__ volatile(WITH_VECTORS("lla t0, 1f\nadd t0, t0, %0\njr t0\n1:\n"                                            \
                                  ".irp r, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,"                                     \
                                  "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" access " v\\r, (%1)\nj 2f\n"     \
                                  ".endr\n2:")                                                                         \
                     :                                                                                                 \
                     : "r"(8ul * (number)), "r"(address)                                                               \
                     : "t0", "memory")

static __attribute__((noinline)) void copy_from_register(unsigned number, void *to)
{
    ACCESS_REGISTER("vse64.v", number, to);
}

static __attribute__((noinline)) void copy_to_register(unsigned number, const void *from)
{
    ACCESS_REGISTER("vle64.v", number, from);
}

EMULATOR_INLINE unsigned instruction_bits(unsigned instruction, int high, int low)
{
    return instruction >> low & ((2u << (high - low)) - 1);
}

/* Both extensions have their operands where the standard vector instructions do. */
struct operands {
    unsigned vd, vs1, vs2;
};

EMULATOR_INLINE struct operands operands_of(unsigned instruction)
{
    return (struct operands){
        instruction_bits(instruction, 11, 7),
        instruction_bits(instruction, 19, 15),
        instruction_bits(instruction, 24, 20),
    };
}

/* Whether the bytes of the first and of the second operand are signed. The values are those of `vmadot`'s field. */
enum { SECOND_SIGNED = 1, FIRST_SIGNED = 2, BOTH_SIGNED = 3 };

EMULATOR_INLINE int dot_product(const unsigned char *first, const unsigned char *second, int length, int signs)
{
    int sum = 0;
#pragma clang loop unroll(full)
    for (int k = 0; k < length; k++)
        sum += (signs & FIRST_SIGNED ? (signed char)first[k] : first[k]) *
               (signs & SECOND_SIGNED ? (signed char)second[k] : second[k]);
    return sum;
}

/* Calls an inline function with `signs` as a constant, so that its loops hold no test of them. */
#define FOR_SIGNS(signs, function, ...)                                                                                \
    ((signs) == BOTH_SIGNED     ? function(__VA_ARGS__, BOTH_SIGNED)                                                   \
     : (signs) == FIRST_SIGNED  ? function(__VA_ARGS__, FIRST_SIGNED)                                                  \
     : (signs) == SECOND_SIGNED ? function(__VA_ARGS__, SECOND_SIGNED)                                                 \
                                : function(__VA_ARGS__, 0))

#ifdef EMULATE_XTHEADVDOT
/* Adds four products to each sum. The first operand moves on by `first_step` bytes for each, which is 0 for a scalar. */
EMULATOR_INLINE void add_groups_of_four(unsigned *sums, const unsigned char *first, unsigned long first_step,
                                        const unsigned char *second, unsigned long count, int signs)
{
    for (unsigned long lane = 0; lane < count; lane++)
        sums[lane] += dot_product(first + first_step * lane, second + 4 * lane, 4, signs);
}

/* th.vmaqa: each 32-bit element of vd gains the dot product of four bytes of vs1 or rs1 with four bytes of vs2. */
static __attribute__((noinline)) int emulate_vmaqa(unsigned instruction, const unsigned long *x)
{
    enum { LARGEST_REGISTER_BYTES = 4096 / 8 };
    enum { VMAQA, VMAQAU, VMAQASU, VMAQAUS };
    enum { LMUL_8 = 3 }; /* the higher values of the field are fractions */
    unsigned kind = instruction_bits(instruction, 28, 27);
    int has_scalar = instruction_bits(instruction, 26, 26), is_masked = !instruction_bits(instruction, 25, 25);
    int signs = (kind == VMAQA || kind == VMAQASU) * FIRST_SIGNED | (kind == VMAQA || kind == VMAQAUS) * SECOND_SIGNED;
    struct operands op = operands_of(instruction);
    struct vector_state state;

    /* What is illegal for `vmacc` is illegal here too, and so is any element width but 32 bits. */
    if (!read_vector_state(&state) || (state.vtype & VTYPE_SEW) != VTYPE_E32 || (kind == VMAQAUS && !has_scalar))
        return 0;
    unsigned lmul_field = state.vtype & VTYPE_LMUL;
    unsigned registers = lmul_field <= LMUL_8 ? 1 << lmul_field : 1;
    int is_misaligned = (op.vd | op.vs2 | (has_scalar ? 0 : op.vs1)) & (registers - 1);
    if (is_misaligned || (is_masked && op.vd == 0) || state.register_bytes > LARGEST_REGISTER_BYTES)
        return 0;
    if (state.vl == 0)
        return 1;

    _Alignas(8) unsigned char first[LARGEST_REGISTER_BYTES], second[LARGEST_REGISTER_BYTES];
    _Alignas(8) unsigned sums[LARGEST_REGISTER_BYTES / 4];
    unsigned long scalar = has_scalar && op.vs1 ? x[op.vs1] : 0;
    unsigned long lanes = state.register_bytes / 4, lanes_left = state.vl;
    begin_copies();
    for (unsigned index = 0; index < registers; index++) {
        unsigned long active = lanes_left < lanes ? lanes_left : lanes;
        lanes_left -= active;
        copy_from_register(op.vs2 + index, second);
        if (is_masked) {
            /* The mask has a bit for each byte of the sources, not for each sum. It borrows the buffer `first`. */
            const unsigned char *mask = first + index * state.register_bytes / 8;
            copy_from_register(0, first);
            for (unsigned long byte = 0; byte < 4 * active; byte++)
                if (!(mask[byte / 8] >> byte % 8 & 1))
                    second[byte] = 0;
        }
        if (has_scalar)
            __builtin_memcpy_inline(first, &scalar, 4);
        else
            copy_from_register(op.vs1 + index, first);
        copy_from_register(op.vd + index, sums);
        FOR_SIGNS(signs, add_groups_of_four, sums, first, has_scalar ? 0 : 4, second, active);
        /* A core may fill an agnostic tail with ones. Doing so shows up code that relies on its contents. */
        if (state.vtype & VTYPE_TAIL_AGNOSTIC)
            for (unsigned long lane = active; lane < lanes; lane++)
                sums[lane] = ~0u;
        copy_to_register(op.vd + index, sums);
    }
    end_copies(&state);
    return 1;
}
#endif

#ifdef EMULATE_XSMTVDOT
/* C += A B, for a C of `side` by `side` sums. A and C are stored by rows, and B by columns. */
EMULATOR_INLINE void add_tile_product(unsigned *restrict c, const unsigned char *restrict a,
                                      const unsigned char *restrict b, int side, int depth, int signs)
{
    /* Unrolled, these loops would be slower on spike, which decodes every instruction again after a trap. */
#pragma clang loop unroll(disable)
    for (int row = 0; row < side; row++)
#pragma clang loop unroll(disable)
        for (int column = 0; column < side; column++)
            c[row * side + column] += dot_product(a + row * depth, b + column * depth, depth, signs);
}

/* smt.vmadot: the tile of 32-bit sums in vd and vd + 1 gains the product of the tiles of bytes in vs1 and vs2.
 * The forms with a sliding window take A from vs1 and vs1 + 1, starting 1 to 3 rows down. `vl` and SEW play no part. */
static __attribute__((noinline)) int emulate_vmadot(unsigned instruction)
{
    enum { X60_BYTES = 256 / 8, X60_SIDE = 4, X60_DEPTH = 8 };
    enum { A100_BYTES = 1024 / 8, A100_SIDE = 8, A100_DEPTH = 16 };
    enum { LMUL_1 = 0, LONGEST_SLIDE = 3 };
    struct operands op = operands_of(instruction);
    unsigned signs = instruction_bits(instruction, 13, 12), slide = 0;
    if (instruction_bits(instruction, 26, 26)) {
        slide = instruction_bits(instruction, 15, 14) + 1;
        op.vs1 &= ~1u; /* it must be even, so the slide has its lowest bit */
    } else if (instruction_bits(instruction, 14, 14)) {
        return 0;
    }
    struct vector_state state;
    if (!read_vector_state(&state) || (state.vtype & VTYPE_LMUL) != LMUL_1 || slide > LONGEST_SLIDE)
        return 0;
    unsigned long bytes = state.register_bytes;
    int overlaps = op.vs1 / 2 == op.vd / 2 || op.vs2 / 2 == op.vd / 2;
    if (op.vd % 2 || overlaps || (bytes != X60_BYTES && bytes != A100_BYTES))
        return 0;

    _Alignas(8) unsigned char a[2 * A100_BYTES], b[A100_BYTES];
    _Alignas(8) unsigned c[A100_SIDE * A100_SIDE];
    unsigned *second_half = c + bytes / 4;
    begin_copies();
    copy_from_register(op.vs1, a);
    if (slide)
        copy_from_register(op.vs1 + 1, a + bytes);
    copy_from_register(op.vs2, b);
    copy_from_register(op.vd, c);
    copy_from_register(op.vd + 1, second_half);
    if (bytes == X60_BYTES)
        FOR_SIGNS(signs, add_tile_product, c, a + slide * X60_DEPTH, b, X60_SIDE, X60_DEPTH);
    else
        FOR_SIGNS(signs, add_tile_product, c, a + slide * A100_DEPTH, b, A100_SIDE, A100_DEPTH);
    copy_to_register(op.vd, c);
    copy_to_register(op.vd + 1, second_half);
    end_copies(&state);
    return 1;
}
#endif

/* Carries out the instruction, whose bits QEMU and spike leave in `mtval`, and returns 1. The caller then steps over its
 * four bytes. Returns 0, having changed nothing, if the instruction is another or would be illegal on a real core too.
 * `x` holds the integer registers at the trap. x[0] is not read. */
static int emulate_dot_instruction(unsigned instruction, __attribute__((unused)) const unsigned long *x)
{
#ifdef EMULATE_XTHEADVDOT
    if ((instruction & 0xe000707f) == 0x8000600b)
        return emulate_vmaqa(instruction, x);
#endif
#ifdef EMULATE_XSMTVDOT
    if ((instruction & 0xfa00007f) == 0xe200002b)
        return emulate_vmadot(instruction);
#endif
    return 0;
}
