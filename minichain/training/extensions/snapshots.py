"""Saving a run as it goes, and resuming it."""

import os
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from minichain.serializers import CheckpointError, load_npz, save_npz
from minichain.serializers.atomic import replacing_path
from minichain.training.extension import Extension
from minichain.training.extensions.snapshot_files import newest_first, stamp


@dataclass(eq=False)
class Snapshot(Extension):
    """What :func:`snapshot` returns."""

    savefun: Callable[[str, Any], None] | None
    filename: Any
    target: Any
    condition: Callable[[], bool] | None
    snapshot_on_error: bool
    n_retains: int
    autoload: bool
    default_name = "_Snapshot"  # as in the keys of Chainer's snapshots

    def __post_init__(self) -> None:
        self.trigger = 1, "epoch"
        # The trainer goes last of all, so that it records the other extensions as done.
        self.priority = -101 if self.target is None else -100
        self._written: list[Path] = []

    def __call__(self, trainer: Any) -> None:
        if self.condition is None or self.condition():
            self._save(trainer)

    def on_error(self, trainer: Any, exc: Exception, tb: Any) -> None:
        if self.snapshot_on_error:
            self._save(trainer)

    def _subject(self, trainer: Any) -> Any:
        return trainer if self.target is None else self.target

    def _path(self, trainer: Any) -> Path:
        name = self.filename(trainer) if callable(self.filename) else self.filename.format(trainer)
        return Path(trainer.out, name)

    def _save(self, trainer: Any) -> None:
        path = self._path(trainer)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing_path(path) as temporary:
            (self.savefun or save_npz)(temporary, self._subject(trainer))
            # Only a trainer: for a model, equal weights should give equal files.
            if self.target is None and self.savefun in (None, save_npz):
                stamp(temporary)
        if self.n_retains > 0:
            # What this run wrote is newer than anything that it found in the folder.
            self._written = [*dict.fromkeys([path, *self._written])][: self.n_retains]
            saved = self._saved(trainer)
            newest = [file for file in dict.fromkeys(self._written + saved) if file in saved]
            for stale in newest[self.n_retains :]:
                stale.unlink()

    def resume(self, trainer: Any) -> None:
        """With ``autoload``, load the newest whole snapshot, if there is one."""
        saved = self._saved(trainer) if self.autoload or self.n_retains > 0 else []
        if not (self.autoload and saved):
            return
        if not any(map(zipfile.is_zipfile, saved)):  # a fresh run would overwrite them
            raise CheckpointError(
                f"Cannot resume from {saved[0]}: it is not a whole npz file, and no older snapshot "
                "is. To start afresh, delete it."
            )
        for path in saved:
            if zipfile.is_zipfile(path):
                return load_npz(path, self._subject(trainer))
            warnings.warn(f"{path} is not a whole snapshot, and is skipped", stacklevel=3)

    def _saved(self, trainer: Any) -> list[Path]:
        return newest_first(self.filename, self._path(trainer))


def snapshot(
    savefun: Callable[[str, Any], None] | None = None,
    filename: str | Callable[[Any], str] = "snapshot_iter_{.updater.iteration}",
    *,
    target: Any = None,
    condition: Callable[[], bool] | None = None,
    snapshot_on_error: bool = False,
    n_retains: int = -1,
    autoload: bool = False,
) -> Extension:
    """Return an extension that saves the trainer after each epoch, atomically.

    A run that loads a snapshot ends with the same weights, bit for bit, as one that was
    never stopped. Load it with ``autoload``, or by ``load_npz(path, trainer)`` after the
    last ``extend``.

    Besides the models and optimizers, it holds the states of LSTMs and GRUs, the optimizer
    settings and frozen layers that changed after the Trainer was made, the iterators, the states
    of ``np.random`` and ``random``, the triggers, the extensions and the log. To save anything
    else, give the link, updater or extension that holds it a ``serialize`` method.

    Copying a folder changes its files' times. So the newest snapshot is found by the time stored
    in its zip comment. Other files go by the iteration or epoch in their names, and only then by
    their times. For ``n_retains``, what this run wrote is always the newest.

    ``autoload`` skips a truncated snapshot with a warning. If it can read none, it raises an
    error, because a fresh run would overwrite them.

    Args:
        savefun: Called with a path and the object, in place of ``save_npz``.
        filename: A name in the trainer's folder, formatted with the trainer, or a
            function of the trainer that returns one.
        target: What to save in place of the trainer.
        condition: Save only if this returns true.
        snapshot_on_error: Also save when an exception ends the run. That may be in the
            middle of an update, so a resumed run is not exactly the same.
        n_retains: If positive, delete all but this many of the newest snapshots.
        autoload: At the start of a run, load the newest snapshot if there is one.
    """
    filename = os.fspath(filename) if isinstance(filename, os.PathLike) else filename
    return Snapshot(savefun, filename, target, condition, snapshot_on_error, n_retains, autoload)


def snapshot_object(
    target: Any,
    filename: str | Callable[[Any], str],
    savefun: Callable[[str, Any], None] | None = None,
    **options: Any,
) -> Extension:
    """Like :func:`snapshot`, but save one object, such as the model."""
    return snapshot(savefun, filename, target=target, **options)
