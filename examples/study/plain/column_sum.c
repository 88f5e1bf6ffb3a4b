/* Column sums, a row at a time, so that the inner loop is contiguous. */
void column_sum(const _Float16 *restrict x, _Float16 *restrict out, long rows, long columns)
{
    for (long column = 0; column < columns; column++)
        out[column] = 0;
    for (long row = 0; row < rows; row++)
        for (long column = 0; column < columns; column++)
            out[column] += x[row * columns + column];
}
