/* Layer normalisation in three passes, left to the vectoriser. */
void layernorm(const float *restrict x, const float *restrict gain, const float *restrict shift, float *restrict out,
               long rows, long columns, float epsilon)
{
    for (long row = 0; row < rows; row++, x += columns, out += columns) {
        float sum = 0, squares = 0;
        for (long i = 0; i < columns; i++)
            sum += x[i];
        float mean = sum / columns;
        for (long i = 0; i < columns; i++)
            squares += (x[i] - mean) * (x[i] - mean);
        float scale = 1 / __builtin_sqrtf(squares / columns + epsilon);
        for (long i = 0; i < columns; i++)
            out[i] = (x[i] - mean) * scale * gain[i] + shift[i];
    }
}
