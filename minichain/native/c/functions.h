/* exp, log, sin and their kin for the type T. The C library's take one number at a time.

   These have no branch and no table, so the compiler can vectorise a loop that calls them.
   Each moves x into a short interval around 0, and sums a Taylor series there. */

#if T_BYTES == 4
#define BITS int
#define DIGITS 23 /* binary ones, after the point */
#define BIAS 127
#define LN2_HIGH 0x1.62ep-1f
#define LN2_LOW 3.1946185e-05f
#define BY_WIDTH(narrow, wide) narrow
#else
#define BITS long long
#define DIGITS 52
#define BIAS 1023
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 1.9082149292705877e-10
#define BY_WIDTH(narrow, wide) wide
#endif

#if defined __FMA__ || defined __ARM_FEATURE_FMA
#define FMA(a, b, c) BY_WIDTH(__builtin_fmaf, __builtin_fma)(a, b, c)
#else
#define FMA(a, b, c) ((a) * (b) + (T)(c))
#endif
#define ABS BY_WIDTH(__builtin_fabsf, __builtin_fabs)

/* To add this leaves no digit after the point. So it rounds, and the low bits are the integer. */
#define ROUNDER ((T)1.5 * ((BITS)1 << DIGITS))

INLINE BITS OF_T(bits)(T x) { return (union { T x; BITS bits; }){.x = x}.bits; }
INLINE T OF_T(from_bits)(BITS bits) { return (union { T x; BITS bits; }){.bits = bits}.x; }
INLINE T OF_T(two_to)(BITS n) { return OF_T(from_bits)((unsigned BITS)(n + BIAS) << DIGITS); }

/* Split x into n ln 2 + r, and return exp(r) - 1. ln 2 has two parts: n times the first is exact. */
INLINE T OF_T(exp_near_0)(T x, BITS *n) {
  T shifted = FMA(x, (T)1.4426950408889634, ROUNDER), whole = shifted - ROUNDER;
  T r = FMA(whole, -LN2_LOW, FMA(whole, -LN2_HIGH, x)), sum = BY_WIDTH(1.0 / 5040, 1.0 / 6227020800);
  *n = OF_T(bits)(shifted) - OF_T(bits)(ROUNDER);
#if T_BYTES == 8
  sum = FMA(FMA(FMA(sum, r, 1.0 / 479001600), r, 1.0 / 39916800), r, 1.0 / 3628800);
  sum = FMA(FMA(FMA(sum, r, 1.0 / 362880), r, 1.0 / 40320), r, 1.0 / 5040);
#endif
  sum = FMA(FMA(FMA(sum, r, 1.0 / 720), r, 1.0 / 120), r, 1.0 / 24);
  sum = FMA(FMA(sum, r, 1.0 / 6), r, 0.5);
  return FMA(sum, r * r, r);
}

/* A NaN passes through, since every comparison with it is false. */
INLINE T OF_T(clip)(T x, T low, T high) {
  x = low > x ? low : x;
  return high < x ? high : x;
}

/* 2**n comes in two halves, since it may be out of range where the result is not. */
INLINE T OF_T(exp)(T x) {
  BITS n;
  T near = 1 + OF_T(exp_near_0)(OF_T(clip)(x, -BIAS, BIAS), &n);
  return near * OF_T(two_to)(n >> 1) * OF_T(two_to)(n - (n >> 1));
}

INLINE T OF_T(expm1)(T x) {
  BITS n;
  T near = OF_T(exp_near_0)(OF_T(clip)(x, -DIGITS, BIAS), &n);
  T first = OF_T(two_to)(n >> 1), rest = OF_T(two_to)(n - (n >> 1));
  return x == 0 ? x : FMA(near, first, first - OF_T(two_to)((n >> 1) - n)) * rest;
}

/* With t = exp(2 |x|) - 1, this is t / (t + 2). Near 1, the form 1 - 2 / (t + 2) rounds less. */
INLINE T OF_T(tanh)(T x) {
  BITS n;
  T twice = 2 * ABS(x), near = OF_T(exp_near_0)(50 < twice ? 50 : twice, &n);
  T t = FMA(near, OF_T(two_to)(n), OF_T(two_to)(n) - 1), part = (t < 2 ? t : 2) / (t + 2);
  return BY_WIDTH(__builtin_copysignf, __builtin_copysign)(t < 2 ? part : 1 - part, x);
}

/* Split x into a number from 1/2 to 1, and a power of 2. A subnormal one is first scaled up. */
INLINE T OF_T(frexp)(T x, int *exponent) {
  bool is_tiny = ABS(x) < OF_T(two_to)(1 - BIAS), is_special = (x == 0) | (x - x != 0);
  BITS bits = OF_T(bits)(x * (is_tiny ? OF_T(two_to)(DIGITS) : 1)), field = 2 * BIAS + 1;
  BITS n = (bits >> DIGITS & field) - (is_tiny ? BIAS - 1 + DIGITS : BIAS - 1);
  *exponent = is_special ? 0 : n;
  return is_special ? x : OF_T(from_bits)((bits & ~(field << DIGITS)) | OF_T(bits)(0.5));
}

/* The part that may underflow comes last, so that the result is rounded once. */
INLINE T OF_T(ldexp)(T x, int exponent) {
  BITS most = BIAS - 1, n = exponent < -3 * most ? -3 * most : exponent > 3 * most ? 3 * most : exponent;
  BITS last = n < -most ? -most : n > most ? most : n, half = (n - last) >> 1;
  return x * OF_T(two_to)(half) * OF_T(two_to)(n - last - half) * OF_T(two_to)(last);
}

/* log(m) = 2 (s + s**3 / 3 + s**5 / 5 + ...) for s = (m - 1) / (m + 1), and 2 s = f - s f. */
INLINE T OF_T(log)(T x) {
  int n;
  T m = OF_T(frexp)(x, &n), is_low = m < (T)0.7071067811865476 ? 1 : 0;
  T f = FMA(m, is_low, m) - 1, whole = (T)n - is_low, s = f / (2 + f), z = s * s;
  T sum = BY_WIDTH(2.0 / 9, 2.0 / 21);
#if T_BYTES == 8
  sum = FMA(FMA(FMA(sum, z, 2.0 / 19), z, 2.0 / 17), z, 2.0 / 15);
  sum = FMA(FMA(FMA(sum, z, 2.0 / 13), z, 2.0 / 11), z, 2.0 / 9);
#endif
  sum = FMA(FMA(FMA(sum, z, 2.0 / 7), z, 2.0 / 5), z, 2.0 / 3);
  T y = FMA(whole, LN2_HIGH, f + FMA(s, FMA(sum, z, -f), whole * LN2_LOW));
  y = x < INFINITY ? y : x;
  return x > 0 ? y : x == 0 ? -INFINITY : NAN;
}

/* The second term puts back what 1 + x has lost. */
INLINE T OF_T(log1p)(T x) {
  T u = 1 + x, y = OF_T(log)(u), lost = (x - (u - 1)) / u;
  return x == 0 ? x : y - y == 0 ? y + lost : y;
}

#if T_BYTES == 8
/* Split the angle into n pi + r. The cosine is the sine of a quarter turn more. pi has three
   parts, and n times the first two is exact up to the largest angle that loops.py lets in. */
INLINE double angle_near_0(double x, bool is_cosine) {
  double shifted = FMA(x, 0.3183098861837907, 0.5 * is_cosine) + ROUNDER;
  double n = shifted - ROUNDER - 0.5 * is_cosine;
  double r = ((x - n * 0x1.921fb544p+1) - n * 0x1.0b4611a6p-33) - n * 4.044532497591901e-21;
  return from_bits_double(bits_double(r) ^ (unsigned long long)bits_double(shifted) << 63);
}
#endif

INLINE T OF_T(sine)(T x, bool is_cosine) {
  T r = angle_near_0(x, is_cosine), z = r * r, sum = BY_WIDTH(1.0 / 6227020800, 1.0 / 51090942171709440000.0);
#if T_BYTES == 8
  sum = FMA(FMA(sum, z, -1.0 / 121645100408832000), z, 1.0 / 355687428096000);
  sum = FMA(FMA(sum, z, -1.0 / 1307674368000), z, 1.0 / 6227020800);
#endif
  sum = FMA(FMA(FMA(sum, z, -1.0 / 39916800), z, 1.0 / 362880), z, -1.0 / 5040);
  sum = FMA(FMA(sum, z, 1.0 / 120), z, -1.0 / 6);
  return x == 0 ? (is_cosine ? 1 : x) : OF_T(clip)(FMA(sum * z, r, r), -1, 1);
}

#undef BITS
#undef DIGITS
#undef BIAS
#undef LN2_HIGH
#undef LN2_LOW
#undef BY_WIDTH
#undef FMA
