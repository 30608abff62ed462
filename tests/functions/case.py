"""One way to call a function, described so that it can run on any dtype and array type."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

import minichain
import minichain.functions


@dataclass(frozen=True)
class Input:
    """A float argument to differentiate. ``adjust`` moves it into the function's domain."""

    shape: tuple
    adjust: Callable = np.asarray


def real(*shape):
    return Input(shape)


def positive(*shape):
    return Input(shape, np.abs)


def chances(*shape):
    return Input(shape, lambda a: abs(a) / 2)


def exactly(values):
    return Input(np.shape(values), lambda _: np.array(values, np.float64))


def invertible(n):
    return Input((n, n), lambda a: a + 4 * np.eye(n))


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


class Case:
    """A call of ``F.<function>(*arguments, **options)``.

    To run one on another array type, give the same ``convert`` to both methods::

        inputs = [Variable(a) for a in case.inputs(np.float32, convert=cupy.asarray)]
        outputs = case.bind(convert=cupy.asarray)(*inputs)

    Args:
        arguments: An ``Input`` is differentiated. The rest are constants.
        call: ``call(F, *arguments)``, where the plain call does not fit. It closes over
            no array: every array is among the arguments, where it can be converted.
        torch: ``torch(T, *arguments)`` computes the same with the module ``T = torch``.
        random: The function draws noise, so it is seeded before each call.
        note: Tells apart cases whose ids would be equal.
    """

    def __init__(self, function, *arguments, call=None, torch=None, random=False, note="", **opts):
        self.function, self.arguments, self.options = function, arguments, opts
        self.call, self.torch, self.random = call, torch, random
        self.specs = [a for a in arguments if isinstance(a, Input)]
        shown = [*map(_show, arguments), *(f"{k}={_show(v)}" for k, v in opts.items())]
        self.id = f"{function}({','.join(shown)}){note}".replace(" ", "")

    def __repr__(self):
        return self.id

    def inputs(self, dtype=np.float64, convert=np.asarray):
        """Return new arrays for the inputs, with the same values every time."""
        rng = np.random.default_rng(zlib.crc32(self.id.encode()))
        # Distinct odd multiples of 1/1024 are exact in float16, and miss every tie and kink.
        pool = rng.permutation(np.arange(257, 1750, 2)) / 1024
        pool *= rng.choice([-1, 1], pool.size)
        arrays = []
        for spec in self.specs:
            values, pool = np.split(pool, [int(np.prod(spec.shape))])
            arrays.append(convert(np.array(spec.adjust(values.reshape(spec.shape)), dtype)))
        return arrays

    def with_constants(self, inputs, convert=np.asarray):
        """Return all the arguments, with ``inputs`` in their places."""
        inputs = iter(inputs)
        return [next(inputs) if isinstance(a, Input) else _map(convert, a) for a in self.arguments]

    def bind(self, convert=np.asarray, F=minichain.functions):
        """Return a function from the inputs to a tuple of Variables."""
        options = {key: _map(convert, value) for key, value in self.options.items()}

        def f(*inputs):
            if self.random:
                minichain.seed(1)
            arguments = self.with_constants(inputs, convert)
            if self.call:
                return as_tuple(self.call(F, *arguments, **options))
            return as_tuple(getattr(F, self.function)(*arguments, **options))

        return f


def ints(*values):
    return np.array(values, np.int32)


def nn(name, *args, **kwargs):
    """A function of torch.nn.functional, with these arguments after the case's own."""
    return lambda T, *xs: getattr(T.nn.functional, name)(*xs, *args, **kwargs)


def same(name, *args, **kwargs):
    """A function of torch, with these arguments after the case's own."""
    return lambda T, *xs: getattr(T, name)(*xs, *args, **kwargs)


def formula(function, *arguments, expression, note=""):
    """A case that is written the same way for Variables and for tensors."""

    def call(_, *xs):
        return expression(*xs)

    return Case(function, *arguments, call=call, torch=call, note=note)


def families(table):
    """Import the files in the folder ``families`` that stands beside the file ``table``."""
    folder = Path(table).parent
    names = sorted(path.stem for path in folder.glob("families/*.py"))
    package = ".".join(folder.relative_to(Path(__file__).parents[2]).parts)
    return [import_module(f"{package}.families.{name}") for name in names]


def _map(convert, value):
    if isinstance(value, tuple):
        return tuple(_map(convert, item) for item in value)
    return convert(value.copy()) if isinstance(value, np.ndarray) else value


def _show(value):
    if isinstance(value, Input):
        return f"<{'x'.join(map(str, value.shape))}>"
    if isinstance(value, tuple):
        return f"({','.join(map(_show, value))})"
    if isinstance(value, slice):
        return ":".join("" if v is None else str(v) for v in (value.start, value.stop, value.step))
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 4 else f"{value.dtype}{list(value.shape)}"
    return getattr(value, "__name__", str(value))
