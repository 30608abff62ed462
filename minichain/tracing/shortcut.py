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

import numpy as np

from minichain.backend.arrays import is_numeric_array, on_gpu, peek
from minichain.backend.identity import identity_of
from minichain.backend.tree import LONGEST, is_branch
from minichain.core.variable import Variable
from minichain.tracing.fingerprint import Fingerprint
from minichain.tracing.fingerprint.search import FUNCTION_PARTS, MISSING, cell_contents

# A longer container is gone through by a loop.
_FEW_ITEMS = 16


class Shortcut:
    """Give it all that a call was checked for, and then take its :meth:`function`."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[str, Any] = {"peek": peek, "identity_of": identity_of}
        self._names.update(is_=is_, MISSING=MISSING)
        # By the id of each distinct array or node: its name, and that of its input.
        self._inputs: dict[int, tuple[str, str]] = {}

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
        if is_branch(example, LONGEST) if is_argument else is_branch(example):
            self._give_up_if(other_type)
            if isinstance(example, dict):
                self._give_up_if(f"tuple({name}) != {self._constant(tuple(example))}")
                name, example = f"{name}.values()", example.values()
            for own, item in zip(self._unpacked(name, example), example, strict=True):
                self._like(own, item, is_argument)
        elif isinstance(example, Variable) and peek(example) is None:
            self._give_up_if(other_type, f"peek({name}) is not None")
        elif isinstance(example, Variable):
            self._give_up_if(other_type, *self._unlike(f"(array := peek({name}))", peek(example)))
            node, own = example.node, self._local()
            self._give_up_if(
                f"({own} := {name}.node).requires_grad != {node.requires_grad}",
                f"({own}.severed_at is None) != {node.severed_at is None}",
                f"{name}.name != {self._constant(example.name)}",
            )
            self._note_input(id(node), own, name)
        elif is_argument and is_numeric_array(example):
            self._give_up_if(*self._unlike(f"(array := {name})", example))
            self._note_input(id(example), name, name)
        else:
            same, key = self._constant(example), self._constant(identity_of(example))
            self._give_up_if(f"{name} is not {same} and identity_of({name}) != {key}")

    def _unlike(self, array: str, example: np.ndarray) -> list[str]:
        moved = [f"array.device.id != {example.device.id}"] if on_gpu(example) else []  # type: ignore[attr-defined]
        return [
            f"type({array}) is not {self._constant(type(example))}",
            f"array.shape != {self._constant(example.shape)}",
            f"array.dtype is not {self._constant(example.dtype)}",
            *moved,
        ]

    def _note_input(self, key: int, place: str, name: str) -> None:
        if key in self._inputs:
            self._give_up_if(f"{place} is not {self._inputs[key][0]}")
        self._inputs.setdefault(key, (place, name))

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
