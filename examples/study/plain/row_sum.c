/* Row sums, left to the vectoriser. */
void row_sum(const _Float16 *restrict x, _Float16 *restrict out, long rows, long columns)
{
    for (long row = 0; row < rows; row++) {
        _Float16 sum = 0;
        for (long column = 0; column < columns; column++)
            sum += x[row * columns + column];
        out[row] = sum;
    }
}
