/* e^x = 2^n e^r, where n is x / ln 2 rounded, and r = x - n ln 2. */
#define LOG2_E 0x1.715476p0f
#define LN2_HIGH 0x1.62e4p-1f /* so short that its product with n is exact */
#define LN2_LOW 0x1.7f7d1cp-20f
/* Adding this rounds to an integer, and leaves n + 127 in the low bits, ready to be shifted into an exponent. */
#define ROUNDER (0x1.8p23f + 127)
/* Here n is -127, which makes 2^n zero. */
#define LOWEST_POWER -88.0f
/* e^r - 1 = C1 r + ... + C5 r^5 to 1.1e-7 of e^r: a least-squares fit at Chebyshev nodes, for |r| <= ln 2 / 2. */
#define C1 0x1.fffffp-1f
#define C2 0x1.fffdcp-2f
#define C3 0x1.555cecp-3f
#define C4 0x1.573c02p-5f
#define C5 0x1.0eb6bep-7f
