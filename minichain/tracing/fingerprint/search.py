"""Going from a function to all that it can reach.

The search follows closures, the globals that the user's code names, containers, and all the
attributes of every object. What an object keeps elsewhere, as a random generator does, is found by
pickling it. An object that cannot be pickled is an *obstacle*: then nothing is assumed, so jit
runs the function eagerly and vmap loops.
"""

import gc
import os
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from operator import eq
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from minichain.backend.arrays import is_numeric_array
from minichain.backend.identity import identity_of
from minichain.backend.memory import digest, same_bytes
from minichain.backend.tree import flatten, items_of
from minichain.checks.arguments import ENGINES_OWN
from minichain.checks.frames import is_ours
from minichain.core.config import config, global_config
from minichain.core.variable import Variable
from minichain.core.writes import frozen
from minichain.parameter import Parameter
from minichain.tracing.fingerprint import source
from minichain.tracing.fingerprint.declarations import HasPersistents, ReadByName
from minichain.tracing.fingerprint.description import (
    ATOMS,
    BYTE,
    CALL,
    ITEM,
    PLACE,
    Description,
    has_only_attributes,
)

MISSING = object()
#: An attribute whose name starts so holds the programs of a compiled method.
CACHE_PREFIX = "_jit_"
FUNCTION_PARTS = "__code__", "__defaults__", "__kwdefaults__"

# A larger array gets a digest, which takes no memory but ten times as long as comparing a copy.
_COPY_UP_TO = 2**25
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


class Search:
    """One search. :class:`Fingerprint` explains the attributes that it takes over."""

    def __init__(self, function: Any, others: Iterable[Any], budget: float, listens: bool) -> None:
        self._listens = listens
        self.state: list[Place] = []
        self.fixed: list[Place] = []
        #: What must stay equal, such as an array's bytes.
        self.facts: list[Place] = []
        #: With their names: the dicts that must keep their length, since their items are places,
        self.tables: list[tuple[str, Any]] = []
        #: and the containers that must keep their items.
        self.containers: list[tuple[str, Any]] = []
        self.obstacle: tuple[str, str] | None = None
        self.uses_packages, self.np_random, self.budget = False, "", budget
        self.sites: dict[str, list[tuple[str, int]]] = defaultdict(list)
        self.costs: dict[str, float] = defaultdict(float)
        self.found: dict[Any, Any] = {id(os.environ): None}
        self._packages = {source.package(getattr(function, "func", function))}
        # What the code that was met so far does: the names after a dot, and the calls.
        self._attributes: set[str] = set()
        self._bare_calls: set[str] = set()
        self._called: set[type] = set()
        # By the id of each module, class or the like: a call that watches what the code names.
        self._namespaces: dict[int, Callable[[], None]] = {}
        self._on_variables: set[str] = set()
        self._generator_makers: list[str] = []
        self._variables: list[Variable] = []
        self._waiting = deque([(function, "f")])
        self._add(others, "an argument")
        self._run()

    def _run(self) -> None:
        environment = vars(os.environ)["_data"]  # which any code may read
        self._fact("os.environ", partial(eq, environment, environment.copy()))
        while self._waiting and self.budget >= 0:
            self._enter(*self._waiting.popleft())
            # New code may name more attributes of the modules and classes that were met earlier.
            for watch_named in () if self._waiting else list(self._namespaces.values()):
                watch_named()
        self._namespaces.clear()  # which refer back to this search
        self._refuse_attributes_of_variables()
        for name in self._generator_makers:
            if name.rpartition(".")[2] in self._bare_calls:
                self.obstacle = f"calls `{name}` with no seed, for new random numbers", name

    # Noting places

    def _spend(self, name: str, microseconds: float) -> bool:
        self.costs[name] += microseconds
        self.budget -= microseconds
        return self.budget >= 0

    def _fact(self, name: str, get: Callable[[], Any], cost: float = CALL) -> None:
        if self._spend(name, cost):
            self.facts.append(Place(name, get, None, get()))

    def _watch_length(self, name: str, table: Any) -> None:
        self._spend(name, PLACE)
        self.tables.append((name, table))

    def _watch(self, name: str, get: Callable[[], Any], put: Any = None) -> None:
        value = get()
        leaves = leaves_of(value)[0] if isinstance(value, tuple | list | dict) else [value]
        if any(issubclass(kind, Variable) for kind in set(map(type, leaves))):
            self._spend(name, CALL * len(leaves))
            self.state.append(Place(name, get, put, outline(value)))
            self._add(leaves, name)
        else:
            self._spend(name, PLACE)
            self.fixed.append(Place(name, get, put, value))
            if type(value) not in ATOMS:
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
        self._variables.append(x)
        self._on_variables.update(("creator", "creator_node", "update_enabled"), vars(x))
        self._enter_classes(type(x))

    # Going further

    def _enter(self, value: Any, name: str) -> None:
        kind = type(value)
        if (
            kind in ATOMS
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
        elif is_numeric_array(value):
            self._enter_array(value, name)
        elif kind in _CONTAINERS or (isinstance(value, tuple) and not hasattr(value, "__dict__")):
            self._enter_container(value, name)
        elif value is config or value is global_config:
            self._describe(name, switches)
        elif reason := source.danger(value):
            self.obstacle = self.obstacle or (f"uses `{name}`, {reason}", name)
        elif source.makes_generators(value):
            self._generator_makers.append(name)
            self.uses_packages = True
        elif isinstance(value, FunctionType):
            self._enter_function(value)
        elif isinstance(value, ModuleType):
            self._open(value, name, self._in_module)
        elif isinstance(value, type):
            self._called.update(value.__mro__)
            self._enter_classes(value)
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
        self.found["fact", id(array)] = self.facts[-1] if self.budget >= 0 else None

    def _enter_container(self, container: Any, name: str) -> None:
        if not self._spend(name, ITEM * len(container)):
            return
        items = items_of(container)
        if not isinstance(container, tuple | frozenset):
            self._spend(name, PLACE)
            self.containers.append((name, container))
        self._enter_classes(type(container))
        if not ATOMS.issuperset(map(type, items)):
            self._waiting += [(item, name) for item in items if type(item) not in ATOMS]

    def _enter_object(self, value: Any, name: str) -> None:
        name = type(value).__name__ if name in ("f", "an argument") else name
        if is_link := isinstance(value, HasPersistents) and "_persistent" in vars(value):
            self._packages.add(source.package(type(value)))
            # The link reads these with fetch, so only the user's own code could get stale ones.
            table, often = value._persistent, value._changes_often
            self._watch_table(name, table, often)
            if often:
                self._fact(name, partial(_types, table, often))
                self._namespaces[id(value)] = partial(self._in_table, table, set(often), name)
        if _is_constant(value) and not self._is_users(type(value)):
            # It may be a decorator, such as a cache, around the user's function.
            if hasattr(value, "cache_info"):
                self._enter_cache(value, name)
            return self._waiting.append((getattr(value, "__wrapped__", None), name))
        self.fixed.append(Place(name, partial(type, value), None, type(value)))
        if isinstance(value, ReadByName):
            self._watch_key(_dotted(name, "target"), vars(value), "target")
            unwatched = set(dir(value)) - {"target", "__init__"}
            self._namespaces[id(value)] = partial(self._in_optimizer, value, unwatched, name)
            return
        if isinstance(attributes := getattr(value, "__dict__", None), dict):
            self._watch_table(name, attributes, ["_persistent"] * is_link)
        self._enter_classes(type(value))
        if isinstance(value, weakref.ref):
            self._watch(name, value)
        elif not has_only_attributes(value):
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
            self.found[id(first)] = first.parts
            self._waiting += [(part, name) for part in first.parts if not isinstance(part, type)]

    def _enter_function(self, function: FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self.found and name != "__class__":
                self.found[id(cell)], put = cell, partial(setattr, cell, "cell_contents")
                self._watch(name, partial(cell_contents, cell), put)
        if not self._is_users(function):
            return  # but a library's decorator may hold the user's function in its closure
        for attribute in FUNCTION_PARTS:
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

    def _enter_classes(self, cls: type) -> None:
        for base in cls.__mro__[:-1]:
            if base not in _CONTAINERS and (id(base), "class") not in self.found:
                self.found[id(base), "class"] = base
                if self._is_users(base):
                    self._open(base, base.__name__, self._in_class)

    # A module or a class holds much that is not used, so only what the code names counts. Each
    # `_in_` method watches those of `unwatched` that are named by now, and removes them from it.

    def _open(self, owner: Any, name: str, watch_named: Callable[..., None]) -> None:
        self._namespaces[id(owner)] = partial(watch_named, owner, set(vars(owner)), name)
        if self._is_users(owner):
            self._watch_length(name, vars(owner))

    def _in_module(self, module: ModuleType, unwatched: set[str], name: str) -> None:
        table = vars(module)
        if self._is_users(module):
            return self._in_table(table, unwatched, name)
        for key in _take(unwatched, self._attributes):
            if callable(table[key]):  # a package keeps its functions
                self._waiting.append((table[key], _dotted(name, key)))
            else:
                self._watch_key(_dotted(name, key), table, key)

    def _in_table(self, table: dict[str, Any], unwatched: set[str], name: str) -> None:
        for key in _take(unwatched, self._named(unwatched)):
            self._watch_key(_dotted(name, key), table, key)

    def _in_class(self, cls: type, unwatched: set[str], name: str) -> None:
        unnamed = source.called_by_others(cls, unwatched, cls in self._called)
        for key in _take(unwatched, self._named(unwatched) | unnamed):
            self._watch(_dotted(name, key), partial(vars(cls).get, key, MISSING))

    def _in_optimizer(self, optimizer: ReadByName, unwatched: set[str], name: str) -> None:
        if unwatched and (unwatched & self._attributes or self._looks_up()):
            unwatched.clear()
            skipped = optimizer._unwatched_by_jit() if self._listens else ()
            self._watch_table(name, vars(optimizer), skipped)
            self._enter_classes(type(optimizer))

    def _refuse_attributes_of_variables(self) -> None:
        """A Variable's own attributes are not watched, so code that names one is an obstacle."""
        named = self.sites.keys() if self._looks_up() else self._attributes
        for key in sorted((self._on_variables - _VARIABLES_OWN) & named):
            self.obstacle = self.obstacle or (f"reads `.{key}`, which a Variable has", key)
        if self.sites.keys() & {"getattr", "hasattr"}:  # which may ask for one that comes later
            for x in {id(x): x for x in self._variables}.values():
                if isinstance(x, Parameter):
                    self._fact(x.name or "a Parameter", partial(_own_attributes, x))

    def _named(self, keys: set[str]) -> set[str]:
        if not self._looks_up():
            return keys & self.sites.keys()
        return {key for key in keys if key in self.sites or not key.startswith(("__", "_abc"))}

    def _looks_up(self) -> bool:
        """Whether the code can reach attributes that it does not name, as with ``getattr``."""
        return not self.sites.keys().isdisjoint(source.LOOK_UPS)

    def _is_users(self, thing: Any) -> bool:
        """Whether a function, a class or a module is the user's own code."""
        package = source.package(thing)
        is_own = package in self._packages and package not in source.WITHOUT_STATE
        if is_own or (package != "minichain" and not source.is_installed(thing)):
            return True
        self.uses_packages |= package not in source.WITHOUT_STATE
        return False


_VARIABLES_OWN = {name for name in dir(Variable()) if name[0] == "_"} | {
    "_initial_device",
    "initializer",
}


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


def _take(unwatched: set[str], wanted: set[str]) -> list[str]:
    taken = unwatched & wanted
    unwatched -= taken
    return sorted(taken)


def _own_attributes(x: Variable) -> set[str]:
    return vars(x).keys() - _VARIABLES_OWN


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


def switches() -> dict[str, Any]:
    names = {*vars(global_config), *vars(config)} - ENGINES_OWN
    return {name: getattr(config, name) for name in sorted(names) if not name.startswith("__")}


def _dotted(owner: str, attribute: str) -> str:
    """Name a place by how its path starts and ends, as in "self.trainer...count"."""
    start, dots, _ = owner.partition("...")
    return f"{start}...{attribute}" if dots or start.count(".") > 1 else f"{owner}.{attribute}"


def cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return MISSING


def _types(table: dict[str, Any], keys: Iterable[str]) -> list[Any]:
    values: Iterable[Any] = map(table.get, keys)
    return [(type(x), x.shape, x.dtype) if is_numeric_array(x) else x is None for x in values]
