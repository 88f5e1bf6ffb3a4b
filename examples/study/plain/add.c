/* The sum of two vectors, left to the vectoriser. */
void add(const _Float16 *restrict a, const _Float16 *restrict b, _Float16 *restrict out, long size)
{
    for (long i = 0; i < size; i++)
        out[i] = a[i] + b[i];
}
