"""Where data files are kept, and how they get there."""

import os
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

Folder = str | os.PathLike[str]


def cached_download(url: str, *, checksum: str | None = None, root: Folder | None = None) -> str:
    """Return the path of the file at ``url``, which is downloaded the first time.

    It is kept in ``downloads`` in ``$MINICHAIN_DATA``, or else in ``~/.cache/minichain``.
    A copy that Chainer has downloaded is used too. Downloading needs the ``download`` extra.

    The file's name is the MD5 hash of ``url``. A progress bar shows if standard error is a
    terminal.

    Args:
        url: An HTTP, HTTPS or FTP address.
        checksum: What the file must have, such as ``"sha256:9f86d0..."`` or ``"md5:098f6b..."``.
        root: A folder that has the file, under the last part of ``url``. Nothing is downloaded.
    """
    import hashlib  # here, to keep `import minichain` quick

    if root is not None:
        path = Path(root, unquote(urlsplit(url).path).rpartition("/")[2]).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {path}")
        if not _has_checksum(path, checksum):
            raise OSError(f"{path} does not have the checksum {checksum}")
        return str(path)
    name = hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()
    chainers = Path(os.environ.get("CHAINER_DATASET_ROOT") or "~/.chainer/dataset").expanduser()
    own = data_folder("downloads") / name
    for path in own, chainers / "_dl_cache" / name:
        if path.is_file() and _has_checksum(path, checksum):
            return str(path)
    return str(_retrieve(url, own, checksum, f"{own} is missing or has another checksum"))


def data_folder(name: str) -> Path:
    """Return the folder where the data set ``name`` is kept by default."""
    return Path(os.environ.get("MINICHAIN_DATA") or "~/.cache/minichain", name).expanduser()


def folder_and_url(
    name: str, home: str, root: Folder | None, url: str | None
) -> tuple[Path, str | None]:
    """Read a loader's ``root`` and ``url``: a named folder is filled only from a named mirror."""
    return (data_folder(name), url or home) if root is None else (Path(root).expanduser(), url)


def download(path: Path, url: str | None, checksum: str, missing: str) -> Path:
    """Fetch the file of this name from the folder at ``url``. Errors start with ``missing``."""
    if url is None:
        raise FileNotFoundError(missing)
    return _retrieve(f"{url.rstrip('/')}/{path.name}", path, checksum, missing)


def _retrieve(url: str, path: Path, checksum: str | None, missing: str) -> Path:
    try:
        import pooch
    except ImportError:
        raise ImportError(
            f"{missing}, and downloading needs pooch: run `pip install pooch`, "
            f"or save {url} as {path}."
        ) from None
    shown = sys.stderr is not None and sys.stderr.isatty()
    try:
        return Path(pooch.retrieve(url, checksum, path.name, path.parent, progressbar=shown))
    except (OSError, ValueError) as error:
        raise OSError(f"{missing}, and the download of {url} failed: {error}") from None


def _has_checksum(path: Path, checksum: str | None) -> bool:
    import hashlib

    if checksum is None:
        return True
    algorithm, _, digits = checksum.lower().rpartition(":")
    with open(path, "rb") as file:
        return hashlib.file_digest(file, algorithm or "sha256").hexdigest() == digits
