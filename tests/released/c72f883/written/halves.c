void halves(const float *x, float *out, long n)
{
    for (long i = 0; i < n; i++)
        out[i] = x[i] * FACTOR;
}
