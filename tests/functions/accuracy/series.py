"""The oracle: Taylor series through order 4, in mpmath's numbers. It shares no code with minichain.

A formula written with these gives its derivatives too. It may be as naive as one likes,
since the numbers have thousands of bits and no limit to their range.
"""

import math

import mpmath
from mpmath import mpf

ORDER = 4


class Series:
    def __init__(self, *terms):
        self.terms = [mpf(t) for t in terms] + [mpf(0)] * (ORDER + 1 - len(terms))
        self.value = self.terms[0]

    def derivatives(self):
        return [term * math.factorial(n) for n, term in enumerate(self.terms)]

    def __add__(self, other):
        return Series(*(a + b for a, b in zip(self.terms, lift(other).terms, strict=True)))

    def __mul__(self, other):
        if not isinstance(other, Series):
            return Series(*(term * other for term in self.terms))
        a, b = self.terms, other.terms
        return Series(*(mpmath.fdot(a[: n + 1], b[n::-1]) for n in range(ORDER + 1)))

    def __pow__(self, n):
        if isinstance(n, Series):
            return exp(n * log(self))
        n, x = mpf(n), self.value
        factors = [math.prod(n - i for i in range(k)) for k in range(ORDER + 1)]
        if x == 0:
            return self.through([f and f * x ** (n - k) for k, f in enumerate(factors)])
        power = x**n
        return self.through([f * power / x**k for k, f in enumerate(factors)])

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * (other**-1 if isinstance(other, Series) else 1 / mpf(other))

    def __rtruediv__(self, other):
        return self**-1 * other

    def __rpow__(self, base):
        return exp(self * mpmath.log(base))

    __radd__, __rmul__ = __add__, __mul__

    def through(self, derivatives):
        """The chain rule, for a function that has these derivatives at this series' value."""
        step, result = (
            Series(0, *self.terms[1:]),
            Series(derivatives[ORDER] / math.factorial(ORDER)),
        )
        for n in reversed(range(ORDER)):
            result = result * step + derivatives[n] / math.factorial(n)
        return result

    def integral(self, value, slope):
        """The same, from the function's value and the formula of its slope."""
        return self.through([value, *slope(Series(self.value, 1)).derivatives()])


def lift(x):
    return x if isinstance(x, Series) else Series(x)


def exp(x):
    # Far beyond every dtype only the size matters, and mpmath would take seconds for the digits.
    is_far = 2**60 < abs(x.value) < mpmath.inf
    value = mpmath.ldexp(1, int(x.value / mpmath.ln2)) if is_far else mpmath.exp(x.value)
    return x.through([value] * (ORDER + 1))


def log(x):
    if x.value <= 0:
        raise ValueError("outside the domain")
    return x.integral(mpmath.log(x.value), lambda x: 1 / x)


def sin(x):
    c, s = mpmath.cos_sin(x.value)
    return x.through([s, c, -s, -c, s])


def cos(x):
    c, s = mpmath.cos_sin(x.value)
    return x.through([c, -s, -c, s, c])


def arctan(x):
    return x.integral(mpmath.atan(x.value), lambda x: 1 / (1 + x * x))


def erf(x):
    with mpmath.workprec(200):  # enough, and mpmath's is slow
        value = mpmath.erf(max(-100, min(x.value, 100)))
    return x.integral(value, lambda x: exp(-x * x) * (2 / mpmath.sqrt(mpmath.pi)))


def normal_cdf(x):
    with mpmath.workprec(200):
        value = mpmath.ncdf(x.value) if abs(x.value) < 100 else mpf(x.value > 0)
    return x.integral(value, lambda x: exp(-x * x / 2) / mpmath.sqrt(2 * mpmath.pi))
