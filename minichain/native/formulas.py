"""NumPy's elementwise functions, in words that both C and CUDA C++ read.

A function that is missing here is not lowered.
"""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Formula(NamedTuple):
    """An expression in the operands a, b and c. T is the type of the result."""

    name: str
    expression: str

    def written_for(self, operands: Sequence[str], ctype: str) -> str:
        words = dict(zip("abc", operands, strict=False), T=ctype)
        return re.sub(r"\b[abcT]\b", lambda word: words[word[0]], self.expression)


C_TYPES = {
    np.dtype(dtype): name
    for dtype, name in {
        "bool": "bool",
        "int8": "signed char",
        "uint8": "unsigned char",
        "int16": "short",
        "uint16": "unsigned short",
        "int32": "int",
        "uint32": "unsigned int",
        "int64": "long long",
        "float16": "float16",
        "float32": "float",
        "float64": "double",
    }.items()
}

_SAME_NAME = """cbrt ceil cos cosh erf exp exp2 expm1 floor log log10 log1p log2 rint sin sinh
    sqrt tan tanh trunc""".split()
#: C has these only for floats.
OF_FLOATS = {
    **{name: f"{name}(a)" for name in _SAME_NAME},
    **{f"arc{name}": f"a{name}(a)" for name in "sin cos tan sinh cosh tanh".split()},
    "ndtr": "normcdf(a)",
    "power": "pow(a, b)",
    "ldexp": "ldexp(a, (int)b)",
    "arctan2": "atan2(a, b)",
    "hypot": "hypot(a, b)",
}
_OF_ONE = {
    "negative": "-a",
    "square": "a * a",
    "absolute": "a <= 0 ? (T)(0 - a) : a",
    "sign": "a != a ? a : (T)((a > 0) - (a < 0))",
    "isnan": "a != a",
    "isinf": "(a == a) & (a - a != 0)",
    "isfinite": "a - a == 0",
    "logical_not": "a == 0",
    "astype": "(T)a",
    # The two results of frexp
    "mantissa": "frexp(a, &exponent)",
    "exponent": "(frexp(a, &exponent), exponent)",
}
_OPERATORS = """add + subtract - multiply * divide / less < less_equal <= greater > greater_equal >=
    equal == not_equal != bitwise_and & bitwise_or | bitwise_xor ^""".split()
# || and && would be branches, and a loop with branches is not vectorised.
_OF_TWO = {
    **{name: f"a {sign} b" for name, sign in zip(_OPERATORS[::2], _OPERATORS[1::2], strict=True)},
    "logical_and": "(a != 0) & (b != 0)",
    "logical_or": "(a != 0) | (b != 0)",
    "maximum": "(a > b) | (a != a) ? a : b",
    "minimum": "(a < b) | (a != a) ? a : b",
}
_EXPRESSIONS = {**OF_FLOATS, **_OF_ONE, **_OF_TWO, "where": "a ? b : c"}
FORMULAS = {name: Formula(name, expression) for name, expression in _EXPRESSIONS.items()}


def literal(number: Any) -> str:
    """Write a NumPy scalar so that C reads the same value."""
    ctype = C_TYPES[number.dtype]
    if ctype == "bool":
        return "true" if number else "false"
    if number.dtype.kind != "f":
        is_lowest = number == np.iinfo(np.int64).min  # which is too large without its sign
        text = f"{number + 1}LL - 1" if is_lowest else f"{number}{'u' * (ctype == 'unsigned int')}"
        return f"({text})" if number < 0 else text
    if not math.isfinite(number):
        return f"({ctype})({0.0 if number != number else math.copysign(1, number)} / 0.0)"
    text = repr(float(number)) if ctype == "double" else f"{np.float32(number)!s}f"
    if ctype == "float16":
        return f"(float16){text}"
    return f"({text})" if text.startswith("-") else text
