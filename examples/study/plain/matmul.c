/* A matrix product, in the loop order whose inner loop is contiguous. */
void matmul(const _Float16 *restrict a, const _Float16 *restrict b, _Float16 *restrict c, long m, long n, long k)
{
    float sums[n];
    for (long row = 0; row < m; row++) {
        for (long j = 0; j < n; j++)
            sums[j] = 0;
        for (long step = 0; step < k; step++)
            for (long j = 0; j < n; j++)
                sums[j] += (float)a[row * k + step] * (float)b[step * n + j];
        for (long j = 0; j < n; j++)
            c[row * n + j] = sums[j];
    }
}
