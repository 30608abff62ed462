"""Write the tables of docs/api/numpy.md from what is offered: ``python docs/numpy_table.py``."""

import inspect
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from minichain import Variable
from minichain.functions.numpy.table import FAMILIES
from minichain.functions.operators import IN_PLACE

PAGE = Path(__file__).parent / "api" / "numpy.md"
MARK = "<!-- The rest of this page is written by docs/numpy_table.py. -->\n"


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(title: str, functions: dict[str, Callable[..., Any]]) -> str:
    """Functions with the same options share a row."""
    rows = defaultdict(list)
    for name, function in sorted(functions.items()):
        parameters = inspect.signature(function).parameters.values()
        options = listed(p.name for p in parameters if p.default is not p.empty)
        rows[options].append(name.removeprefix("np.").removeprefix("scipy.special."))
    if list(rows) == [""]:
        return f"### {title}\n\n{textwrap.fill(listed(rows['']), 100)}\n"
    lines = [f"| {listed(names)} | {options} |" for options, names in rows.items()]
    return "\n".join([f"### {title}\n", "| Function | Options |", "|---|---|", *lines, ""])


def with_current_tables(text: str) -> str:
    shared = {name for name in dir(Variable) if name[0] != "_"} & {*dir(np.ndarray), "mT"}
    methods = listed(sorted(shared - {*IN_PLACE.split(), "data", "device", "to_device"}))
    parts = [f"### Methods and attributes\n\n{textwrap.fill(methods, 100)}\n"]
    parts += [table(*family) for family in sorted(FAMILIES.items())]
    return "\n".join([text.partition(MARK)[0] + MARK, *parts])


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
