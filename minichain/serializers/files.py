"""What the file formats share: collecting values, undoing a failed load, and errors."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, Any, TypeAlias

from minichain.serializers.atomic import replacing
from minichain.serializers.protocol import CheckpointError, MissingEntry, Serializer, Undo

File: TypeAlias = str | os.PathLike[str] | IO[bytes]


def collect(obj: Any, serializer: Serializer) -> Serializer:
    """Hand all of obj's values to the serializer, and return it."""
    if not hasattr(obj, "serialize"):
        raise TypeError(
            f"the arguments are (file, obj), where obj has a serialize method, as links and "
            f"optimizers do; {type(obj).__name__} has none"
        )
    obj.serialize(serializer)
    return serializer


def writing(file: File) -> AbstractContextManager[IO[bytes]]:
    """Give an open file as it is, and for a path one that replaces it when complete."""
    _require_file(file, "write")
    return replacing(file) if isinstance(file, str | os.PathLike) else nullcontext(file)


@contextmanager
def loading(file: File, obj: Any) -> Iterator[None]:
    """If the ``with`` block fails, put ``obj`` back as it was, and name the file in the error."""
    before = collect(obj, Serializer())
    _require_file(file, "read")
    try:
        yield
    except BaseException as error:
        obj.serialize(Undo(before))
        if not isinstance(
            error, ValueError | TypeError | LookupError | OverflowError | RecursionError
        ):
            raise
        name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", "the file")
        kind = MissingEntry if isinstance(error, MissingEntry) else CheckpointError
        message = f"Cannot load {name} into {type(obj).__name__}: {error!s:.700}"
        raise kind(message) from (None if isinstance(error, CheckpointError) else error)


def _require_file(file: Any, method: str) -> None:
    is_binary = hasattr(file, method) and not isinstance(file, io.TextIOBase)
    if not (is_binary or isinstance(file, str | os.PathLike)):
        hint = ". Wrap a file's contents in io.BytesIO." if isinstance(file, bytes) else ""
        raise TypeError(
            f"file must be a path, or a file opened with '{method[0]}b', "
            f"not {type(file).__name__}{hint}"
        )


@contextmanager
def reading(fault: str = "it is damaged") -> Iterator[None]:
    """Blame the file for an error. Each decompressor has its own, and Python adds more."""
    try:
        yield
    except (CheckpointError, MemoryError):
        raise
    except Exception as error:
        raise CheckpointError(f"{fault} ({error!s:.200})") from error


def matcher(names: Any) -> Callable[[str], bool]:
    """Make one test of None, a key, a function of the key, or a list of those."""
    tests = listed(names)
    return lambda key: any(test(key) if callable(test) else test == key for test in tests)


def listed(given: Any) -> list[Any]:
    """Read an argument that is None, one thing or several."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]
