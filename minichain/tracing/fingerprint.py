"""The fingerprint: all that a function can reach besides its arrays, and whether it has changed.

The search starts at the function and follows closures, the globals that the user's code names,
containers, and all the attributes of every object. What an object keeps elsewhere, as a random
generator does, is found by pickling it. An object that cannot be pickled is an *obstacle*: then
nothing is assumed, so jit runs the function eagerly and vmap loops.
"""

import gc
import hashlib
import math
import os
import pickle
import sys
import weakref
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from operator import call, eq, is_
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
    UnionType,
)
from typing import Any, NamedTuple

import numpy as np

from minichain.backend.memory import digest, same_bytes
from minichain.backend.tree import flatten, items_of
from minichain.checks.arguments import ENGINES_OWN
from minichain.checks.frames import is_ours
from minichain.checks.writes import frozen
from minichain.core.config import config, global_config
from minichain.core.variable import Variable
from minichain.tracing import source
from minichain.tracing.signature import identity_of, is_array

MISSING = object()
#: An attribute whose name starts so holds the programs of a compiled method.
CACHE_PREFIX = "_jit_"

# About how many microseconds a check takes: of a place, an item, a call of Python, and a byte.
_PLACE, _ITEM, _CALL, BYTE = 0.06, 0.03, 0.5, 1e-4
# A larger array gets a digest, which takes no memory but ten times as long as comparing a copy.
_COPY_UP_TO = 2**25
_ATOMS = {bool, int, float, complex, str, bytes, range, type(None), type(...), object, CodeType}
# What a class holds for its fields, and type annotations.
_ATOMS |= {MemberDescriptorType, GetSetDescriptorType}
_ATOMS |= {type(vars(namedtuple("Pair", "a"))["a"]), GenericAlias, UnionType}
_VIEWS_OF_DICTS: Any = MappingProxyType, type({}.keys()), type({}.values()), type({}.items())
_CONTAINERS = {tuple, list, dict, OrderedDict, set, frozenset}


class Place(NamedTuple):
    """Something to look at again."""

    #: How the code reaches it, as in "self.steps".
    name: str
    get: Callable[[], Any]
    set: Callable[[Any], None] | None
    #: What it held when it was found. Of Variables, only the :func:`outline` is kept.
    value: Any


class Fingerprint:
    """The places that can be reached from a function and from some other objects.

    Args:
        budget: Give up once a check would take more microseconds than this.
    """

    def __init__(self, function: Any, others: Iterable[Any] = (), budget: float = math.inf) -> None:
        #: Places with Variables, whose values may change.
        self.state: list[Place] = []
        #: Places that must keep the same object, or an equal number.
        self.fixed: list[Place] = []
        #: Facts that must stay equal, such as an array's bytes.
        self.facts: list[Place] = []
        #: What the function does that cannot be checked, and the name that is the cause.
        self.obstacle: tuple[str, str] | None = None
        #: Whether it reaches an installed package, which may have a state of its own.
        self.uses_packages = False
        #: The name by which it reaches the state of ``np.random``, if it does.
        self.np_random = ""
        #: For each name that the user's code loads, the files and lines.
        self.sites: dict[str, list[tuple[str, int]]] = defaultdict(list)
        #: The microseconds that each name adds to a check.
        self.costs: dict[str, float] = defaultdict(float)
        #: Everything that was met, by id. It stays alive, so that no other object gets the id.
        self.found: dict[Any, Any] = {id(os.environ): None}
        self._budget, self._packages = budget, {source.package(getattr(function, "func", function))}
        self._attributes: set[str] = set()
        self._namespaces: dict[int, tuple[Any, set[str], str]] = {}
        self._makers: list[str] = []
        self._bare_calls: set[str] = set()
        # The facts in two forms: containers with views of their items, and all the others.
        self._sized: list[Any] = []
        self._views: list[Any] = []
        self._contents: list[Place] = []
        self._variables: list[Variable] = []
        self._called: set[type] = set()
        self._waiting = deque([(function, "f")])
        self._add(others, "an argument")
        environment = vars(os.environ)["_data"]  # which any code may read
        self._fact("os.environ", partial(eq, environment, environment.copy()))
        while self._waiting and self._budget >= 0:
            self._enter(*self._waiting.popleft())
            # New code may name more attributes of the modules and classes that were met earlier.
            for namespace in () if self._waiting else list(self._namespaces.values()):
                self._watch_named(*namespace)
        if self.sites.keys() & {"getattr", "hasattr"}:  # which may ask for one that comes later
            for x in filter(_is_parameter, self._variables):
                self._fact(x.name or "a Parameter", partial(_public_attributes, x))
        self._variables.clear()
        for name in self._makers:
            if name.rpartition(".")[2] in self._bare_calls:
                self.obstacle = f"calls `{name}` with no seed, for new random numbers", name
        if self._budget < 0:
            self.obstacle = self.too_costly()
        self._getters = [place.get for place in self.fixed]
        self._values = [place.value for place in self.fixed]
        self._lengths, self._items = [*map(len, self._sized)], [*chain.from_iterable(self._views)]

    def difference(self) -> str | None:
        """Return the name of something that has changed, other than a Variable, or None."""
        # Containers are many, so they are first compared all at once.
        are_same = [*map(len, self._sized)] == self._lengths
        are_same = are_same and all(map(is_, chain.from_iterable(self._views), self._items))
        for name, get, _, value in self._contents if are_same else self.facts:
            if get() != value:
                return name
        if all(map(is_, map(call, self._getters), self._values)):
            return None
        return next((name for name, get, _, value in self.fixed if not same(get(), value)), None)

    def site(self, name: str) -> tuple[str, int] | None:
        """Return a line of the user's code that mentions a place."""
        parts = reversed(name.split("."))
        return next((self.sites[part][0] for part in parts if part and part in self.sites), None)

    def too_costly(self) -> tuple[str, str]:
        name = max(self.costs, key=self.costs.__getitem__)
        return f"reaches `{name}`, and to check that for changes takes longer than it saves", name

    def release(self, array: Any) -> None:
        """Stop watching an array that minichain itself updates, if the code names it only once."""
        fact = self.found.get(("fact", id(array)))
        if fact and len(self.sites.get(fact.name.rpartition(".")[2], ())) <= 1:
            self.facts = [other for other in self.facts if other is not fact]
            self._contents = [other for other in self._contents if other is not fact]

    # Noting places

    def _spend(self, name: str, microseconds: float) -> bool:
        self.costs[name] += microseconds
        self._budget -= microseconds
        return self._budget >= 0

    def _fact(self, name: str, get: Callable[[], Any], cost: float = _CALL) -> None:
        if self._spend(name, cost):
            self.facts.append(Place(name, get, None, get()))
            self._contents.append(self.facts[-1])

    def _watch_length(self, name: str, container: Any) -> None:
        self._spend(name, _PLACE)
        self._sized.append(container)
        self.facts.append(Place(name, partial(len, container), None, len(container)))

    def _watch(self, name: str, get: Callable[[], Any], put: Any = None) -> None:
        value = get()
        leaves = leaves_of(value)[0] if isinstance(value, tuple | list | dict) else [value]
        if any(issubclass(kind, Variable) for kind in set(map(type, leaves))):
            self._spend(name, _CALL * len(leaves))
            self.state.append(Place(name, get, put, outline(value)))
            self._add(leaves, name)
        else:
            self._spend(name, _PLACE)
            self.fixed.append(Place(name, get, put, value))
            if type(value) not in _ATOMS:
                self._waiting.append((value, name))

    def _watch_key(self, name: str, table: Any, key: str) -> None:
        if (id(table), key) not in self.found:
            self.found[id(table), key] = table
            self._watch(name, partial(table.get, key, MISSING), partial(table.__setitem__, key))

    def _watch_table(self, name: str, table: dict[str, Any], skipped: Iterable[str] = ()) -> None:
        self._watch_length(name, table)
        for key in list(table):
            if key not in skipped and not str(key).startswith(CACHE_PREFIX):
                self._watch_key(_dotted(name, key), table, key)

    def _add(self, leaves: Iterable[Any], name: str) -> None:
        for x in leaves:
            if isinstance(x, Variable):
                self._note(x)
            else:
                self._waiting.append((x, name))

    def _note(self, x: Variable) -> None:
        """A Variable's own attributes are not watched, so code that names one is an obstacle."""
        self._variables.append(x)
        unwatched = {"creator", "creator_node", "update_enabled", *vars(x)} - _VARIABLES_OWN
        self._namespaces.setdefault(id(Variable), (Variable, set(), ""))[1].update(unwatched)
        self._enter_classes(type(x), "a Variable")

    # Going further

    def _enter(self, value: Any, name: str) -> None:
        kind = type(value)
        if (
            kind in _ATOMS
            or id(value) in self.found
            or isinstance(value, np.number | np.bool_ | np.dtype)
        ):
            return
        if kind is slice:
            return self._add([value.start, value.stop, value.step], name)
        if isinstance(value, Variable):  # in something that is fixed, such as a default argument
            return self._watch(name, lambda: value)
        self.found[id(value)] = value
        if value is np.random.mtrand._rand:
            self.np_random = name  # minichain draws from it too, so a random.Watch looks after it
        elif is_array(value):
            self._enter_array(value, name)
        elif kind in _CONTAINERS or (isinstance(value, tuple) and not hasattr(value, "__dict__")):
            self._enter_container(value, name)
        elif value is config or value is global_config:
            self._describe(name, _switches)
        elif reason := source.danger(value):
            self.obstacle = self.obstacle or (f"uses `{name}`, {reason}", name)
        elif source.makes_generators(value):
            self._makers.append(name)
            self.uses_packages = True
        elif isinstance(value, FunctionType):
            self._enter_function(value)
        elif isinstance(value, ModuleType):
            self._open(value, name)
        elif isinstance(value, type):
            self._called.update(value.__mro__)
            self._enter_classes(value, name)
        elif (parts := _parts_of_wrapper(value)) is not None:
            is_method = isinstance(value, MethodType) and name in ("f", "an argument")
            self._waiting += [(part, "self" if is_method else name) for part in parts]
        else:
            self._enter_object(value, name)

    def _enter_array(self, array: Any, name: str) -> None:
        if array.nbytes > _COPY_UP_TO:
            self._fact(name, partial(digest, array), 10 * BYTE * array.nbytes)
        elif self._spend(name, BYTE * array.nbytes):
            self._fact(name, partial(same_bytes, array, frozen(array)))
        self.found["fact", id(array)] = self.facts[-1] if self._budget >= 0 else None

    def _enter_container(self, container: Any, name: str) -> None:
        if not self._spend(name, _ITEM * len(container)):
            return
        items = items_of(container)
        if not isinstance(container, tuple | frozenset):
            self._watch_length(name, container)
            self._views += (
                [container, container.values()] if isinstance(container, dict) else [container]
            )
            self.facts.append(Place(name, partial(_holds, container, items), None, True))
        self._enter_classes(type(container), name)
        if not _ATOMS.issuperset(map(type, items)):
            self._waiting += [(item, name) for item in items if type(item) not in _ATOMS]

    def _enter_object(self, value: Any, name: str) -> None:
        name = type(value).__name__ if name in ("f", "an argument") else name
        if is_link := _is_link(value):
            self._packages.add(source.package(type(value)))
            # The link reads these with fetch, so only the user's own code could get stale ones.
            table, often = value._persistent, value._changes_often
            self._watch_table(name, table, often)
            if often:
                self._fact(name, partial(_types, table, often))
                self._namespaces[id(value)] = value, set(often), name
        if _is_constant(value) and not self._is_users(type(value)):
            # It may be a decorator, such as a cache, around the user's function.
            if hasattr(value, "cache_info"):
                self._enter_cache(value, name)
            return self._waiting.append((getattr(value, "__wrapped__", None), name))
        self.fixed.append(Place(name, partial(type, value), None, type(value)))
        if hasattr(type(value), "_is_read_by_name"):
            # An optimizer changes at each step, but only the user's own code would read it.
            self._watch_key(_dotted(name, "target"), vars(value), "target")
            self._namespaces[id(value)] = value, set(dir(value)) - {"target", "__init__"}, name
            return
        if isinstance(attributes := getattr(value, "__dict__", None), dict):
            self._watch_table(name, attributes, ["_persistent"] * is_link)
        self._enter_classes(type(value), name)
        if isinstance(value, weakref.ref):
            self._watch(name, value)
        elif not _has_only_attributes(value):
            self._describe(name, lambda: value)

    def _enter_cache(self, cache: Any, name: str) -> None:
        """Only the garbage collector can tell what a ``functools.cache`` holds."""
        if isinstance(wrapped := cache.__wrapped__, FunctionType) and self._is_users(wrapped):
            self._fact(name, lambda: cache.cache_info().currsize)
            for part in gc.get_referents(cache):
                first = next(iter(part.values()), None) if type(part) is dict else None
                is_internal = part is vars(cache) or type(first).__name__ == "_lru_list_elem"
                if not (is_internal or isinstance(part, type)):
                    self._watch(name, lambda part=part: part)  # type: ignore[misc]

    def _describe(self, name: str, get: Callable[[], Any]) -> None:
        first = Description(get())
        if first.digest is None:
            reason = f"reaches `{name}`, a {type(get()).__name__} whose state cannot be checked"
            self.obstacle = self.obstacle or (reason, name)
        elif self._spend(name, first.cost):
            self.facts.append(Place(name, lambda: Description(get()).digest, None, first.digest))
            self._contents.append(self.facts[-1])
            self.found[id(first)] = first.parts
            self._waiting += [(part, name) for part in first.parts if not isinstance(part, type)]

    def _enter_function(self, function: FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self.found and name != "__class__":
                self.found[id(cell)] = cell
                self._watch(name, partial(_contents, cell), partial(setattr, cell, "cell_contents"))
        if not self._is_users(function):
            return  # but a library's decorator may hold the user's function in its closure
        for attribute in "__code__", "__defaults__", "__kwdefaults__":
            if getattr(function, attribute) is not None:  # or a call has had to give every argument
                self._watch(function.__name__, partial(getattr, function, attribute))
        self._watch_table(function.__name__, vars(function), ["__signature__"])
        names, table = source.names(code), function.__globals__
        for name, line in names.loads:
            self.sites[name].append((code.co_filename, line))
        self._attributes |= names.attributes
        self._bare_calls |= names.bare_calls
        for name in list(table) if names.globals & {"globals", "eval", "exec"} else names.globals:
            if not name.startswith("__"):
                self._watch_key(name, table, name)
        for name in source.modules(names, table.get("__package__")):
            self._watch_key(name, sys.modules, name)

    def _enter_classes(self, cls: type, name: str) -> None:
        for base in cls.__mro__[:-1]:
            if base not in _CONTAINERS and (id(base), "class") not in self.found:
                self.found[id(base), "class"] = base
                if self._is_users(base):
                    self._open(base, base.__name__)

    def _open(self, owner: Any, name: str) -> None:
        """A module or a class holds much that is not used, so only what the code names counts."""
        self._namespaces[id(owner)] = owner, set(vars(owner)), name
        if self._is_users(owner):
            self._watch_length(name, vars(owner))

    def _watch_named(self, owner: Any, unwatched: set[str], name: str) -> None:
        if hasattr(type(owner), "_is_read_by_name"):
            if unwatched and (unwatched & self._attributes or self.sites.keys() & source.LOOK_UPS):
                unwatched.clear()
                self._watch_table(name, vars(owner))
                self._enter_classes(type(owner), name)
            return
        is_library = isinstance(owner, ModuleType) and not self._is_users(owner)
        looks_up = not is_library and not self.sites.keys().isdisjoint(source.LOOK_UPS)
        needs_dot = is_library or (owner is Variable and not looks_up)
        names = unwatched & (self._attributes if needs_dot else self.sites.keys())
        if looks_up and owner is not Variable:
            names |= {key for key in unwatched if not key.startswith(("__", "_abc"))}
        if isinstance(owner, type) and owner is not Variable:
            names |= source.called_by_others(owner, unwatched, owner in self._called)
        unwatched -= names
        for key in sorted(names):
            if owner is Variable:
                self.obstacle = self.obstacle or (f"reads `.{key}`, which a Variable has", key)
            elif isinstance(owner, type):
                self._watch(_dotted(name, key), partial(vars(owner).get, key, MISSING))
            elif is_library and callable(value := vars(owner)[key]):
                self._waiting.append((value, _dotted(name, key)))  # a package keeps its functions
            else:
                table = owner._persistent if _is_link(owner) else vars(owner)
                self._watch_key(_dotted(name, key), table, key)

    def _is_users(self, thing: Any) -> bool:
        """Whether a function, a class or a module is the user's own code."""
        package = source.package(thing)
        is_own = package in self._packages and package not in source.WITHOUT_STATE
        if is_own or (package != "minichain" and not source.is_installed(thing)):
            return True
        self.uses_packages |= package not in source.WITHOUT_STATE
        return False


_VARIABLES_OWN = {name for name in dir(Variable) if name[0] == "_"} | {
    "_initial_device",
    "initializer",
}


class Description(pickle.Pickler):
    """A digest of an object's pickle. The parts that are watched on their own go in by id."""

    def __init__(self, root: Any) -> None:
        super().__init__(SimpleNamespace(write=self._write), 5)
        self.fast = True  # so that equal parts count alike, whether or not they are one object
        self.parts: list[Any] = []
        self.cost, self._root, self._hash = 10 * _CALL, root, hashlib.sha1(usedforsecurity=False)
        self.digest: bytes | None = None
        if not isinstance(root, Iterator):  # few can be pickled, and those warn
            with suppress(Exception):
                self.dump(root)
                self.digest = self._hash.digest()

    def persistent_id(self, part: Any) -> int | None:
        self.cost += _CALL
        if part is self._root or type(part) in _ATOMS:
            return None
        is_watched = isinstance(part, type | FunctionType | ModuleType | Variable)
        is_watched = is_watched or part is getattr(self._root, "__dict__", None)
        if not (is_watched or _has_only_attributes(part) or part is np.random.mtrand._rand):
            return None
        self.parts.append(part)
        return id(part)

    def _write(self, data: Any) -> None:
        data = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.cost += 10 * BYTE * len(data)
        self._hash.update(data)


def may_draw(function: Any) -> bool:
    """Whether a function can reach ``np.random``, and no other thread that could draw for it."""
    fingerprint = Fingerprint(function, budget=10**5)
    packages = {source.package(type(value)) for value in fingerprint.found.values()}
    can_reach = fingerprint.uses_packages or bool(fingerprint.np_random)
    return can_reach and packages.isdisjoint(source.THREADS)


def leaves_of(value: Any) -> tuple[list[Any], Any]:
    """Flatten a value, unless it is a container that holds itself."""
    try:
        return flatten(value)
    except RecursionError:
        return [value], None


def outline(value: Any) -> Any:
    """Describe a value that holds Variables, all but their arrays."""
    leaves, structure = leaves_of(value)
    return structure, [type(x) if isinstance(x, Variable) else identity_of(x) for x in leaves]


def same(a: Any, b: Any) -> bool:
    return a is b or identity_of(a) == identity_of(b)


def _holds(container: Any, items: list[Any]) -> bool:
    now = items_of(container)
    return len(now) == len(items) and (all(map(is_, now, items)) or all(map(same, now, items)))


def _is_link(value: Any) -> bool:
    return hasattr(type(value), "_changes_often") and "_persistent" in vars(value)


def _is_parameter(x: Variable) -> bool:
    return hasattr(x, "update_rule")


def _public_attributes(x: Variable) -> list[str]:
    return [name for name in vars(x) if name[0] != "_"]


def _has_only_attributes(value: Any) -> bool:
    """Whether an object is written in Python, and keeps all its state in ``vars(value)``."""
    kind = type(value)
    is_python = kind.__new__ is object.__new__ and not source.is_written_in_c(kind)
    is_python = is_python and kind.__dictoffset__ != 0
    has_slots = any(vars(cls).get("__slots__") for cls in kind.__mro__)
    return kind is SimpleNamespace or (is_python and not has_slots)


def _is_constant(value: Any) -> bool:
    """Whether pickle knows an object by its name alone, as it does a ufunc."""
    if isinstance(value, np.ufunc):
        return "vectorized" not in value.__name__  # np.frompyfunc's hide a Python function
    with suppress(Exception):
        return callable(value) and isinstance(value.__reduce__(), str)
    return False


def _parts_of_wrapper(value: Any) -> list[Any] | None:
    """Return the functions and the objects that a wrapper passes on."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, BuiltinMethodType | MethodWrapperType):
        return [] if isinstance(value.__self__, ModuleType) else [value.__self__]
    if isinstance(value, _VIEWS_OF_DICTS):
        return gc.get_referents(value)
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    is_transform = is_ours(value) and "__wrapped__" in getattr(value, "__dict__", ())
    return (
        [value.__wrapped__] if is_transform or type(value) in (staticmethod, classmethod) else None
    )


def _switches() -> dict[str, Any]:
    names = {*vars(global_config), *vars(config)} - ENGINES_OWN
    return {name: getattr(config, name) for name in sorted(names) if not name.startswith("__")}


def _dotted(owner: str, attribute: str) -> str:
    """Name a place by how its path starts and ends, as in "self.trainer...count"."""
    start, dots, _ = owner.partition("...")
    return f"{start}...{attribute}" if dots or start.count(".") > 1 else f"{owner}.{attribute}"


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return MISSING


def _types(table: dict[str, Any], keys: Iterable[str]) -> list[Any]:
    values: Iterable[Any] = map(table.get, keys)
    return [(type(x), x.shape, x.dtype) if is_array(x) else x is None for x in values]
