/* A matrix product. The work is in product.h, which attention shares. */
#include "product.h"

void matmul(const _Float16 *a, const _Float16 *b, _Float16 *c, size_t m, size_t n, size_t k)
{
    multiply(&(struct product){a, b, m, n, k, NULL, c, NULL});
}
