"""The guards' checks, written out as one Python function for a call that comes again and again.

To take the arguments apart and describe them takes longer than a small program does. But most
calls are just like the one before. So this is generated, as ``programs/runner.py`` does for steps:

    def inputs(tree):
        if type(tree) is not c0: return
        [x1, x2] = tree
        ...
        if type(x3) is not c4 or x3.shape != c5 or x3.dtype is not c6: return
        return [x3]

It only ever says yes. On None, the cache and the guards decide as usual.
"""

from collections.abc import Callable, Collection
from functools import partial
from operator import is_
from types import MappingProxyType
from typing import Any

from minichain.backend.arrays import is_numeric_array, on_gpu, peek
from minichain.backend.identity import identity_of
from minichain.backend.tree import LONGEST, is_branch
from minichain.core.access import parts_of
from minichain.core.variable import Variable
from minichain.tracing.fingerprint import Fingerprint
from minichain.tracing.fingerprint.search import FUNCTION_PARTS, MISSING, cell_contents

# A longer container is gone through by a loop.
_FEW_ITEMS = 16


class Shortcut:
    """Give it all that a call was checked for, and then take its :meth:`function`."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[str, Any] = {"parts_of": parts_of, "identity_of": identity_of}
        self._names.update(is_=is_, MISSING=MISSING)
        # By the id of each distinct array or node: its name, and that of its input.
        self._inputs: dict[int, tuple[str, str]] = {}
        # The names of the nests and inputs that were checked already, each kept alive for its id.
        self._met: dict[Any, tuple[str, Any]] = {}

    def _constant(self, value: Any) -> str:
        self._names[name := f"c{len(self._names)}"] = value
        return name

    def _local(self) -> str:
        return "x" + self._constant(None)[1:]

    def _give_up_if(self, *conditions: str) -> None:
        self._lines.append(f"if {' or '.join(conditions)}: return")

    def _read(self, get: Callable[[], Any]) -> str:
        """Write a call of ``get``, or for the usual ones the same without the call."""
        if type(get) is partial and not get.keywords:
            (first, *rest), owner = get.args, getattr(get.func, "__self__", None)
            if get.func is cell_contents and get() is not MISSING:
                return f"{self._constant(first)}.cell_contents"
            if get.func is getattr and rest[0] in FUNCTION_PARTS:
                return f"{self._constant(first)}.{rest[0]}"
            if type(owner) in (dict, MappingProxyType) and get.func.__name__ == "get":
                table, key = self._constant(owner), self._constant(first)
                is_there = get() is not MISSING
                return f"{table}[{key}]" if is_there else f"{table}.get({key}, MISSING)"
        return f"{self._constant(get)}()"

    def keeps(self, fingerprint: Fingerprint) -> None:
        """Each place must hold the very object that it held when it was found."""
        for place in fingerprint.fixed:
            self._give_up_if(f"{self._read(place.get)} is not {self._constant(place.value)}")
        for fact in fingerprint.facts:
            self.gives(fact.get, fact.value)
        for _, table, length in fingerprint.tables:
            self._give_up_if(f"len({self._constant(table)}) != {length}")
        for _, container, items in fingerprint.containers:
            name = self._constant(container)
            now = f"[*{name}, *{name}.values()]" if isinstance(container, dict) else name
            if len(items) > _FEW_ITEMS:
                same = f"all(map(is_, {now}, {self._constant(items)}))"
                self._give_up_if(f"len({name}) != {len(container)}", f"not {same}")
                continue
            for own, item in zip(self._unpacked(now, items), items, strict=True):
                self._give_up_if(f"{own} is not {self._constant(item)}")

    def _unpacked(self, container: str, items: Collection[Any]) -> list[str]:
        names = [self._local() for _ in items]
        self._lines.append(f"[{', '.join(names)}] = {container}")
        return names

    def gives(self, get: Callable[[], Any], value: Any) -> None:
        self._give_up_if(f"{self._read(get)} != {self._constant(value)}")

    def like_arguments(self, tree: Any) -> None:
        self._like("tree", tree, True)

    def like_state(self, get: Callable[[], Any]) -> None:
        self._lines.append(f"{(name := self._local())} = {self._read(get)}")
        self._like(name, get(), False)

    def _like(self, name: str, example: Any, is_argument: bool) -> None:
        """Check what ``Signature`` would describe."""
        other_type = f"type({name}) is not {self._constant(type(example))}"
        is_nest = is_branch(example, LONGEST) if is_argument else is_branch(example)
        is_input = isinstance(example, Variable) or (is_argument and is_numeric_array(example))
        if (is_nest or is_input) and (key := (id(example), is_nest and is_argument)) in self._met:
            return self._give_up_if(f"{name} is not {self._met[key][0]}")
        if is_input or (is_nest and example):
            self._met[key] = name, example
        if is_nest:
            self._give_up_if(other_type)
            if isinstance(example, dict):
                self._give_up_if(f"tuple({name}) != {self._constant(tuple(example))}")
                name, example = f"{name}.values()", example.values()
            for own, item in zip(self._unpacked(name, example), example, strict=True):
                self._like(own, item, is_argument)
        elif isinstance(example, Variable):
            self._give_up_if(other_type)
            self._like_variable(name, example)
        elif is_input:
            self._give_up_if(*self._unlike(name, example))
            self._inputs[id(example)] = name, name
        else:
            same, described = self._constant(example), self._constant(identity_of(example))
            self._give_up_if(f"{name} is not {same} and identity_of({name}) != {described}")

    def _like_variable(self, name: str, example: Variable) -> None:
        own = self._local()
        self._lines.append(f"array, {own}, name = parts_of({name})")
        if peek(example) is None:
            return self._give_up_if("array is not None")
        node = example.node
        self._give_up_if(
            *self._unlike("array", peek(example)),
            f"({own} := {own} or {name}.node).requires_grad != {node.requires_grad}",
            f"{own}.severed_at is {'not ' * (node.severed_at is None)}None",
            f"name != {self._constant(example.name)}",
        )
        if id(node) in self._inputs:  # two Variables at one place in a graph
            self._give_up_if(f"{own} is not {self._inputs[id(node)][0]}")
        self._inputs.setdefault(id(node), (own, name))

    def _unlike(self, array: str, example: Any) -> list[str]:
        return [
            f"type({array}) is not {self._constant(type(example))}",
            f"{array}.shape != {example.shape}",
            f"{array}.dtype is not {self._constant(example.dtype)}",
            *([f"{array}.device.id != {example.device.id}"] if on_gpu(example) else []),
        ]

    def function(self) -> Callable[[Any], list[Any] | None]:
        """Return the function from a call's arguments to the program's inputs, or to None."""
        places, inputs = zip(*self._inputs.values(), strict=True) if self._inputs else ((), ())
        if places:
            self._give_up_if(f"len({{{', '.join(f'id({x})' for x in places)}}}) < {len(places)}")
        body = ["    " + line for line in (*self._lines, f"return [{', '.join(inputs)}]")]
        # A key may have gone, or a container have another length.
        lines = ["def inputs(tree):", "try:", *body, "except (KeyError, ValueError): return"]
        exec(compile("\n    ".join(lines), "<minichain guards>", "exec"), self._names)
        return self._names.pop("inputs")
