/* Row sums, with one reduction instruction a row. */
#include "reductions.h"

void row_sum(const _Float16 *x, _Float16 *out, size_t rows, size_t columns)
{
    for (size_t row = 0; row < rows; row++)
        out[row] = half_sum_of(x + row * columns, columns);
}
