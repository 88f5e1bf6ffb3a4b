/* One strip of a product's columns. product.h includes this once for each register group, with
 *     WIDE, NARROW   the LMUL of the fp32 sums, and of an fp16 row of B
 *     ROWS           how many rows of sums fit in the registers
 * Each step loads one vector of B, and then a scalar of A for each row's widening multiply-add. */

/* `rows` is a constant wherever this is inlined, so the rows beyond it vanish. */
static inline __attribute__((always_inline)) void JOIN(tile_, WIDE)(const struct product *p, size_t row, size_t column,
                                                                    size_t vl, int rows)
{
    size_t n = p->n, k = p->k;
    const _Float16 *a = p->a + row * k, *b = p->b + column;
    JOIN3(vfloat16, NARROW, _t) across = JOIN(__riscv_vle16_v_f16, NARROW)(b, vl);
#define START(i) JOIN3(vfloat32, WIDE, _t) sums##i = __riscv_vfwmul(across, i < rows ? a[i * k] : 0, vl);
    EACH_ROW(START)
#pragma clang loop unroll_count(8)
    for (size_t step = 1; step < k; step++) {
        across = JOIN(__riscv_vle16_v_f16, NARROW)(b += n, vl);
#define ADD(i) if (i < rows) sums##i = __riscv_vfwmacc(sums##i, a[i * k + step], across, vl);
        EACH_ROW(ADD)
    }
    size_t at = row * n + column;
    if (p->wide) {
        float *out = p->wide + at;
#define STORE_WIDE(i) if (i < rows) __riscv_vse32(out + i * n, sums##i, vl);
        EACH_ROW(STORE_WIDE)
        return;
    }
    if (p->scales) {
#define SCALE(i) if (i < rows) sums##i = __riscv_vfmul(sums##i, p->scales[row + i], vl);
        EACH_ROW(SCALE)
    }
    _Float16 *out = p->narrow + at;
#define STORE_NARROW(i) if (i < rows) __riscv_vse16(out + i * n, __riscv_vfncvt_f(sums##i, vl), vl);
    EACH_ROW(STORE_NARROW)
}

static void JOIN(strip_, WIDE)(const struct product *p, size_t column, size_t vl)
{
    size_t row = 0, m = p->m;
    for (; row + ROWS <= m; row += ROWS)
        JOIN(tile_, WIDE)(p, row, column, vl, ROWS);
    for (; row + 4 <= m; row += 4)
        JOIN(tile_, WIDE)(p, row, column, vl, 4);
    for (; row < m; row++)
        JOIN(tile_, WIDE)(p, row, column, vl, 1);
}

#undef WIDE
#undef NARROW
#undef ROWS
