"""Built code is kept on disk, so that the next process need not wait for the compiler.

An entry is named ``<key>-<checksum>.so``. The key stands for the source, the compiler and the
processor, and the checksum for the file's own bytes. It is built elsewhere and renamed at the end,
so another process sees either all of it or none.
"""

import ctypes
import hashlib
import os
import re
import shutil
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from minichain.native.c.compiler import HEADERS, Compiler

#: Beyond this, the entries that were used longest ago are removed.
MAX_BYTES = 2**27
# The folder of a build starts with this name. One that is older than this many seconds was killed.
_BUILDING, _ABANDONED = "minichain-build-", 3600

_loaded: dict[str, ctypes.CDLL] = {}


def library_for(source: str, compiler: Compiler) -> ctypes.CDLL:
    """Return the built source, loaded. Raise RuntimeError or OSError if it cannot be built."""
    key = _checksum("\0".join([source, _headers(), compiler.macros, *compiler.command]).encode())
    if key not in _loaded:
        folder = private_folder()
        _loaded[key] = (folder and _kept(folder, key)) or _built(folder, key, source, compiler)
    return _loaded[key]


def private_folder() -> Path | None:
    """Return the cache's folder, or None if there is none that only this user can write to."""
    with suppress(OSError, RuntimeError):  # the latter for a user with no home
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "minichain")
        folder = Path(os.environ.get("MINICHAIN_CACHE") or usual, "native").expanduser()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(folder) and os.access(folder, os.W_OK):
            return folder
    return None


def _is_private(path: Path) -> bool:
    """Whoever else could write there could have us run code of theirs."""
    status = path.stat()
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _kept(folder: Path, key: str) -> ctypes.CDLL | None:
    for path in folder.glob(f"{key}-*.so"):
        with suppress(OSError):  # another process may have just removed it
            if _is_private(path) and path.name == _name(key, path):
                os.utime(path)
                return ctypes.CDLL(str(path.absolute()))
            path.unlink()
    return None


def _built(folder: Path | None, key: str, source: str, compiler: Compiler) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory("", _BUILDING, folder, ignore_cleanup_errors=True) as work:
        path = Path(work, f"{key}.so").absolute()
        compiler.build(source, path)
        library = ctypes.CDLL(str(path))
        if folder:
            with suppress(OSError):  # it is loaded, and only the next process loses
                path.chmod(0o700)
                path.replace(folder / _name(key, path))
                _trim(folder)
    return library


def _trim(folder: Path) -> None:
    entries = []
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):
            status = entry.stat()
            if re.fullmatch(r"[0-9a-f]{32}-[0-9a-f]{32}\.so", entry.name):
                entries.append((status.st_mtime, status.st_size, entry.path))
            elif entry.name.startswith(_BUILDING) and status.st_mtime < time.time() - _ABANDONED:
                shutil.rmtree(entry.path, ignore_errors=True)
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MAX_BYTES:
            Path(path).unlink(missing_ok=True)


def _name(key: str, path: Path) -> str:
    return f"{key}-{_checksum(path.read_bytes())}.so"


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def _headers() -> str:
    return "".join(path.read_text("utf-8") for path in sorted(HEADERS.glob("*.h")))
