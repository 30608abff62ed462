"""Writing one C function: its lines, its loops and its pointers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from minichain.native.formulas import C_TYPES
from minichain.native.primitives import Primitive
from minichain.native.views import View


def stored_type(dtype: Any) -> str:
    """NumPy keeps a boolean in a byte, and compilers vectorise bytes better too."""
    return "unsigned char" if dtype.kind == "b" else C_TYPES[dtype]


def index(counters: Sequence[str], strides: Sequence[int]) -> str:
    """Write where an element lies, as in ``32 * i + j``."""
    terms = []
    for counter, stride in zip(counters, strides, strict=True):
        if stride and counter != "0":
            factor = f"({counter})" if " " in counter else counter
            terms.append(counter if stride == 1 else f"{stride} * {factor}")
    return " + ".join(terms).replace("+ -", "- ") or "0"


def shifted(pointer: str, place: str) -> str:
    return f"{pointer} + {place}".replace("+ -", "- ").removesuffix(" + 0")


class Function:
    """A function in the making. It names no array of the program, so equal loops get equal text."""

    def __init__(self, kind: str) -> None:
        #: What its name starts with.
        self.kind = kind
        #: What each of its pointers points to: an array, and an offset in it.
        self.pointers: dict[tuple[Primitive, int], str] = {}
        #: The bytes that it needs for itself, through one more pointer.
        self.scratch = 0
        #: Whether it returns if a check has failed.
        self.checks = False
        self._parameters: list[str] = []
        self._lines: list[str] = []
        self._depth = 1

    def pointer(self, view: View, is_output: bool = False) -> str:
        key = view.array, view.offset
        if key not in self.pointers:
            letter = "y" if is_output else "x"
            name = letter + str(sum(other[0] == letter for other in self.pointers.values()))
            const = "" if is_output else "const "
            self._parameters.append(f"{const}{stored_type(view.dtype)} *restrict {name}")
            self.pointers[key] = name
        return self.pointers[key]

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def loop(self, counter: str, stop: int, step: int = 1) -> Any:
        advance = f"{counter}++" if step == 1 else f"{counter} += {step}"
        return self.block(f"for (long {counter} = 0; {counter} < {stop}; {advance})")

    @contextmanager
    def nest(self, loops: Sequence[tuple[Any, ...]]) -> Iterator[None]:
        """Open loops one inside another, each given by the arguments of :meth:`loop`."""
        with ExitStack() as stack:
            for arguments in loops:
                stack.enter_context(self.loop(*arguments))
            yield

    def text(self, name: str) -> str:
        parameters = ", ".join(
            [*self._parameters, *["void *restrict scratch"] * bool(self.scratch)]
        )
        first, last = (["  int failed = 0;"], ["  return failed;"]) if self.checks else ([], [])
        head = f"{self.kind.upper()} {'int' if self.checks else 'void'} {name}({parameters}) {{"
        return "\n".join([head, *first, *self._lines, *last, "}"])
