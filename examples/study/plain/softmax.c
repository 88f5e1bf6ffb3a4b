/* Softmax over each row, left to the vectoriser. */
#include "weights.h"

void softmax(const float *restrict x, float *restrict out, long rows, long columns)
{
    for (long row = 0; row < rows; row++, x += columns, out += columns) {
        float scale = 1 / weights(x, out, columns);
        for (long i = 0; i < columns; i++)
            out[i] *= scale;
    }
}
