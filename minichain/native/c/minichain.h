/* What the generated C takes for granted. VECTOR_BYTES comes from the command line. */

#include <stdbool.h>
#include <string.h>
#include <tgmath.h>

/* Each loop stays a function, so that the compiler's work grows no faster than the program. */
#define LOOP static __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline, unused))

/* Only a matrix product may round a * b + c once. Elsewhere, a * b - a * b has to be 0. */
#ifdef __clang__
#define PRODUCT LOOP
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < n; i++)
#else
#define PRODUCT LOOP __attribute__((optimize("fp-contract=fast", "no-tree-vectorize")))
#define EACH(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < n; i++)
#endif

/* Add a term to a sum, and what that loses to rounding to `lost`. This is Knuth's two-sum. */
INLINE void add_exactly(double *sum, double *lost, double term) {
  double total = *sum + term, taken = total - *sum;
  *lost += (*sum - (total - taken)) + (term - taken);
  *sum = total;
}

INLINE double with_loss(double sum, double lost) { return lost - lost == 0 ? sum + lost : sum; }

/* The last tile steps back, and repeats a few rows, so that all tiles have one size. */
INLINE long last_tile_overlaps(long start, long size, long length) {
  return length % size && start > length - size ? length - size : start;
}

/* Two files are written once and read twice: with T as float, and as double. */
#define JOINED(a, b) a##b
#define JOIN(a, b) JOINED(a, b)
#define OF_T(name) JOIN(name##_, T)

#define T double
#define T_BYTES 8
#include "functions.h"
#include "vectors.h"
#undef T
#undef T_BYTES

#define T float
#define T_BYTES 4
#include "functions.h"
#include "vectors.h"
#undef T

INLINE double normcdf_double(double x) { return 0.5 * erfc(-0.7071067811865476 * x); }

/* For GELU. The tail beyond z is t P(t) exp(-z**2 / 2), where t = 4 / (4 + z). P is the Chebyshev
   fit of degree 9 for z up to 15, where floats end, and it is off by less than 3e-9. */
INLINE float normcdf_float(float x) {
  double z = __builtin_fabs(x), t = 4 / (4 + z);
  double p = (((0.01607147336 * t - 0.06022585286) * t + 0.04611993723) * t + 0.0350751543) * t;
  p = (((p + 0.007866203337) * t + 0.08885935964) * t + 0.07138857119) * t;
  p = ((p + 0.09561157545) * t + 0.09948556838) * t + 0.09974801271;
  double tail = t * p * exp_double(-0.5 * z * z);
  return x < 0 ? tail : 1 - tail;
}

#define BY_TYPE(name, x) _Generic(x, float: name##_float, double: name##_double)
#undef exp
#undef expm1
#undef tanh
#undef log
#undef log1p
#undef sin
#undef cos
#undef frexp
#undef ldexp
#define exp(x) BY_TYPE(exp, x)(x)
#define expm1(x) BY_TYPE(expm1, x)(x)
#define tanh(x) BY_TYPE(tanh, x)(x)
#define log(x) BY_TYPE(log, x)(x)
#define log1p(x) BY_TYPE(log1p, x)(x)
#define sin(x) BY_TYPE(sine, x)(x, 0)
#define cos(x) BY_TYPE(sine, x)(x, 1)
#define frexp(x, exponent) BY_TYPE(frexp, x)(x, exponent)
#define ldexp(x, exponent) BY_TYPE(ldexp, x)(x, exponent)
#define normcdf(x) BY_TYPE(normcdf, x)(x)
