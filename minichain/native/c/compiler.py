"""Finding the C compiler, and running it."""

import os
import shlex
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

HEADERS = Path(__file__).parent

# None of these lets the compiler change a result, as -ffast-math would. The last two only say
# that nobody reads errno or the processor's flags, without which it could vectorise little.
_FLAGS = (
    "-std=gnu11 -O2 -fPIC -shared -fwrapv -fno-strict-aliasing -fno-math-errno -fno-trapping-math"
)
# The first two keep gcc from turning `a ? b : c` into branches, which it then cannot vectorise.
_FOR_GCC = """-fno-thread-jumps -fno-tree-pre -ftree-vectorize -fvect-cost-model=dynamic
    -ffp-contract=off"""
# clang then joins a * b + c only within one statement, and a loop has one for each operation.
_FOR_CLANG = "-ffp-contract=on"
_ADVICE = (
    "Install gcc or clang (`sudo apt install gcc` on Debian or Ubuntu, `xcode-select --install` "
    "on macOS, WSL on Windows), or name one in the environment variable CC"
)


class NoCompiler(RuntimeError):
    pass


class Processor(NamedTuple):
    """Its vector registers."""

    vector_bytes: int = 16
    registers: int = 16


class Compiler(NamedTuple):
    command: list[str]
    #: Such as "gcc 12.2.0".
    name: str
    processor: Processor
    #: The macros that it defines. They tell its version, and all that it uses of this processor.
    macros: str

    def build(self, source: str, library: Path) -> None:
        arguments = [*self.command, f"-I{HEADERS}", "-o", str(library), "-x", "c", "-", "-lm"]
        _run(arguments, source + '#include "call.h"\n')


def find_compiler() -> Compiler:
    """Return the compiler that CC names, or else cc. Raise NoCompiler if it does not run."""
    found = _probe(os.environ.get("CC", "").strip() or "cc")
    if isinstance(found, str):
        raise NoCompiler(found)
    return found


@cache
def _probe(setting: str) -> Compiler | str:
    try:
        program, *own = shlex.split(setting)
        command, macros = _for_this_processor(program, own)
    except (OSError, ValueError, RuntimeError) as error:
        return f"`{setting}` is no working C compiler ({error}). {_ADVICE}"
    values = dict(line.split(" ", 2)[1:] for line in macros.splitlines() if line.count(" ") > 1)
    if "__GNUC__" not in values:
        return f"`{setting}` is neither gcc nor clang. {_ADVICE}"
    if "1" in map(values.get, ["__FAST_MATH__", "__FINITE_MATH_ONLY__", "__ASSOCIATIVE_MATH__"]):
        return f"`{setting}` asks for fast math, which changes results. Take that flag out of CC"
    is_clang = "__clang__" in values
    command += [*_FLAGS.split(), *(_FOR_CLANG if is_clang else _FOR_GCC).split()]
    if "__AVX512F__" in values:
        processor, command = Processor(64, 32), [*command, "-mprefer-vector-width=512"]
    else:
        processor = Processor(
            32 if "__AVX__" in values else 16, 32 if "__aarch64__" in values else 16
        )
    sizes = {"VECTOR": processor.vector_bytes, "OBJECT": object.__basicsize__}
    sizes["TUPLE"] = tuple.__basicsize__
    command += [f"-D{name}_BYTES={size}" for name, size in sizes.items()]
    version = values["__clang_version__" if is_clang else "__VERSION__"].strip('" ')
    return Compiler(command, f"{'clang' if is_clang else 'gcc'} {version}", processor, macros)


def _for_this_processor(program: str, own: list[str]) -> tuple[list[str], str]:
    """Return the command, and its macros. The user's own flags come later, and so they win."""
    for flag in "-march=native", "-mcpu=native":  # x86 takes the first, and some others only this
        with suppress(RuntimeError):
            return [program, flag, *own], _run([program, flag, *own, "-dM", "-E", "-x", "c", "-"])
    return [program, *own], _run([program, *own, "-dM", "-E", "-x", "c", "-"])


def _run(arguments: list[str], source: str = "") -> str:
    done = subprocess.run(arguments, input=source, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise RuntimeError(next((line for line in lines if "error" in line), lines[-1]))
    return done.stdout
