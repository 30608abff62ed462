"""What the fingerprint knows of code: whose it is, and which names it uses."""

import dis
import itertools
import os
import random
import sys
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from minichain.checks.frames import is_library

#: Code that names one of these can reach attributes that it does not name.
LOOK_UPS = {"getattr", "vars", "__dict__", "attrgetter", "methodcaller", "eval", "exec"}
#: The packages whose state is watched in other ways, or is listed in :func:`danger`.
WITHOUT_STATE = {"minichain", "numpy", "cupy", None, *sys.stdlib_module_names}

_CLOCKS = {"time", "datetime", "_datetime"}
THREADS = {"threading", "_thread", "concurrent", "multiprocessing", "asyncio", "subprocess"}
_FILLERS = {"PRECALL", "PUSH_NULL", "EXTENDED_ARG"}
_NOT_CALLED = {"__repr__", "__annotate_func__", "__getstate__", "__setstate__"}
_MAKING = {"__init__", "__new__", "__post_init__"}


class Names(NamedTuple):
    """What some code names, the functions defined inside it included."""

    #: Each variable, attribute or string that it loads, with the line. getattr may use a string.
    loads: list[tuple[str, int]]
    globals: set[str]
    attributes: set[str]
    imports: set[str]
    #: The names that it calls with no arguments, or with None.
    bare_calls: set[str]


def names(code: CodeType) -> Names:
    return _names(code, code.co_filename)  # equal code objects may come from different files


@lru_cache(maxsize=1024)
def _names(code: CodeType, file: str) -> Names:
    found = Names([], set(), set(), set(), set())
    steps = [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]
    for step, following in itertools.pairwise(steps):
        name, (verb, _, scope) = step.argval, step.opname.partition("_")
        line = (step.positions and step.positions.lineno) or code.co_firstlineno
        if isinstance(name, CodeType):
            inner = names(name)
            found.loads.extend(inner.loads)
            for own, others in zip(found[1:], inner[1:], strict=True):
                own.update(others)
        elif step.opname == "IMPORT_NAME":
            found.imports.add(name)
        elif verb in ("LOAD", "STORE", "DELETE", "IMPORT") and not scope.startswith(
            ("FAST", "CLO")
        ):
            for word in name if isinstance(name, tuple | frozenset) else [name]:
                if isinstance(word, str) and (verb != "STORE" or scope != "DEREF"):
                    found.loads.append((word, line))
            if scope in ("GLOBAL", "NAME"):
                found.globals.add(name)
            elif scope in ("ATTR", "METHOD", "FROM"):
                found.attributes.add(name)
            if isinstance(name, str) and (following.opname, following.argval) in (
                ("CALL", 0),
                ("LOAD_CONST", None),
            ):
                found.bare_calls.add(name)
    return found


def modules(found: Names, package: str | None) -> set[str]:
    """Return the modules that imports inside a function may mean, relative ones included."""
    imports = set(found.imports)
    if (found.globals | found.attributes) & {"import_module", "__import__"}:
        imports.update(word for word, _ in found.loads if word in sys.modules)
    parts = package.split(".") if package else []
    parents = [".".join(parts[: i + 1]) for i in range(len(parts))]
    relative = {f"{parent}.{name}".rstrip(".") for name in imports for parent in parents}
    return imports | {name.partition(".")[0] for name in imports} | (relative & sys.modules.keys())


def called_by_others(cls: type, attributes: Iterable[str], is_called: bool) -> set[str]:
    """Pick the attributes that Python or a base class uses, though the user names none of them."""
    bases = [base for base in cls.__mro__[1:-1] if is_installed(base)]

    def is_used(name: str) -> bool:
        if name.startswith("__"):
            is_method = callable(vars(cls).get(name)) and name not in _NOT_CALLED
            return is_method and (is_called or name not in _MAKING)
        is_inherited = any(hasattr(base, name) for base in bases)
        return name == "forward" or (is_inherited and not name.startswith("_abc"))

    return set(filter(is_used, attributes))


def danger(value: Any) -> str | None:
    """Say why a function of Python's or NumPy's gives what no fingerprint can foretell.

    Two recordings nearly always differ then too, but a coin can fall the same way twice.
    """
    if not callable(value) or not hasattr(value, "__name__"):
        return None
    home = package(value)
    if home in ("secrets", "uuid") or value is os.urandom or value is random.SystemRandom:
        return "which gives new random numbers each time"
    if home in _CLOCKS:
        return "which reads the clock"
    return "which may do work in another thread" if home in THREADS else None


def makes_generators(value: Any) -> bool:
    """Whether this makes random generators, which repeat only if it is given a seed."""
    makers = np.random.BitGenerator, np.random.RandomState, np.random.SeedSequence, random.Random
    return value is np.random.default_rng or (isinstance(value, type) and issubclass(value, makers))


def package(thing: Any) -> str | None:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else None


def is_written_in_c(cls: type) -> bool:
    return bool(cls.__flags__ & 1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE


def is_installed(thing: Any) -> bool:
    """Whether a function, a class or a module belongs to Python or to an installed package."""
    if isinstance(thing, FunctionType):
        return is_library(thing.__code__.co_filename)
    if isinstance(thing, type) and is_written_in_c(thing):
        return True
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    file = vars(module).get("__file__") if module else None
    return is_library(file) if file else package(thing) in sys.stdlib_module_names
