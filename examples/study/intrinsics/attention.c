/* Attention for one head. K is transposed once. Then, for each block of queries: the scores, a softmax of each whole
 * row, and the product with V, which also divides by each row's sum. `scale` is positive. */
#include "exp.h"
#include "product.h"
#include "reductions.h"

#define QUERIES 84 /* a whole number of tiles of 7 rows, and of 12 */

/* Four rows go out as one strided store of segments, which costs half as much as four strided stores. */
static void transpose(const _Float16 *in, _Float16 *out, size_t rows, size_t columns)
{
    ptrdiff_t stride = rows * sizeof *out;
    for (size_t column = 0, vl; column < columns; column += vl) {
        vl = __riscv_vsetvl_e16mf4(columns - column);
#define ROW(i) __riscv_vle16_v_f16mf4(in + (row + i) * columns + column, vl)
        size_t row = 0;
        for (; row + 4 <= rows; row += 4)
            __riscv_vssseg4e16(out + column * rows + row, stride,
                               __riscv_vcreate_v_f16mf4x4(ROW(0), ROW(1), ROW(2), ROW(3)), vl);
        for (; row < rows; row++)
            __riscv_vsse16(out + column * rows + row, stride, ROW(0), vl);
    }
}

/* Turns rows of scores into weights, and gives the reciprocal of each row's sum. */
#define DEFINE_WEIGH(lmul)                                                                                            \
    static void weigh_##lmul(const float *scores, _Float16 *weights, float *shares, size_t rows, size_t size,         \
                             float scale)                                                                             \
    {                                                                                                                 \
        size_t all = __riscv_vsetvlmax_e32##lmul();                                                                   \
        vfloat32##lmul##_t c1 = __riscv_vfmv_v_f_f32##lmul(C1, all), c2 = __riscv_vfmv_v_f_f32##lmul(C2, all);        \
        vfloat32##lmul##_t c3 = __riscv_vfmv_v_f_f32##lmul(C3, all);                                                  \
        for (size_t row = 0; row < rows; row++, scores += size, weights += size) {                                    \
            vfloat32##lmul##_t partial = __riscv_vfmv_v_f_f32##lmul(OPAQUE(float, -__builtin_inff()), all);           \
            for (size_t at = 0, vl; at < size; at += vl) {                                                            \
                vl = __riscv_vsetvl_e32##lmul(size - at);                                                             \
                partial = __riscv_vfmax_tu(partial, partial, __riscv_vle32_v_f32##lmul(scores + at, vl), vl);         \
            }                                                                                                         \
            float largest = largest_##lmul(partial);                                                                  \
            partial = __riscv_vfmv_v_f_f32##lmul(OPAQUE(float, 0), all);                                              \
            for (size_t at = 0, vl; at < size; at += vl) {                                                            \
                vl = __riscv_vsetvl_e32##lmul(size - at);                                                             \
                vfloat32##lmul##_t x = __riscv_vfsub(__riscv_vle32_v_f32##lmul(scores + at, vl), largest, vl);        \
                x = exp_##lmul(__riscv_vfmul(x, scale, vl), c1, c2, c3, vl);                                          \
                partial = __riscv_vfadd_tu(partial, partial, x, vl);                                                  \
                __riscv_vse16(weights + at, __riscv_vfncvt_f(x, vl), vl);                                             \
            }                                                                                                         \
            shares[row] = 1 / sum_##lmul(partial);                                                                    \
        }                                                                                                             \
    }

DEFINE_WEIGH(m1)
DEFINE_WEIGH(m2)
DEFINE_WEIGH(m4)

void attention(const _Float16 *q, const _Float16 *k, const _Float16 *v, _Float16 *out, size_t tokens, size_t width,
               float scale)
{
    _Float16 keys[width * tokens], weights[QUERIES * tokens];
    float scores[QUERIES * tokens], shares[QUERIES];
    size_t lanes = __riscv_vsetvlmax_e32m1();
    transpose(k, keys, tokens, width);
    for (size_t first = 0; first < tokens; first += QUERIES) {
        size_t rows = tokens - first < QUERIES ? tokens - first : QUERIES;
        multiply(&(struct product){q + first * width, keys, rows, tokens, width, scores, NULL, NULL});
        if (tokens > 2 * lanes)
            weigh_m4(scores, weights, shares, rows, tokens, scale);
        else if (tokens > lanes)
            weigh_m2(scores, weights, shares, rows, tokens, scale);
        else
            weigh_m1(scores, weights, shares, rows, tokens, scale);
        multiply(&(struct product){weights, v, rows, width, tokens, NULL, out + first * width, shares});
    }
}
