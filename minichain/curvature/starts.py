"""Lanczos from many random starts, as a job that can be saved and taken up again."""

import json
import math
import os
import time
from typing import Any, NamedTuple

import numpy as np

from minichain.curvature.lanczos import Recurrence, Run
from minichain.curvature.matrix import Matrix
from minichain.serializers.archive import Archive, open_archive
from minichain.serializers.atomic import replacing
from minichain.serializers.files import reading
from minichain.serializers.protocol import CheckpointError

FORMAT_VERSION = 1
#: Seconds between saves, and so the most work that a killed process loses.
INTERVAL = 60.0
# Each holds two vectors, so this bounds what a file can make us allocate.
_MOST_RUNNING = 64


class _State(NamedTuple):
    """It is replaced whole, so Ctrl-C finds it between two steps."""

    finished: tuple[Recurrence, ...] = ()
    #: The starts that run side by side, so that their products form a block.
    running: tuple[Run, ...] = ()


class _OtherRun(CheckpointError):
    """The file is sound, but belongs to another call."""


class Starts:
    """The runs of one ``density`` call. With a path, they go on from what is saved there."""

    def __init__(
        self,
        matrix: Matrix,
        steps: int,
        rng: np.random.Generator,
        path: str | os.PathLike[str] | None,
        is_seeded: bool,
    ) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be a file's path, not {type(path).__name__}")
        self._matrix, self._steps, self._rng, self._path = matrix, steps, rng, path
        self._state, self._seed = _State(), _seed_of(rng)
        if path is not None and os.path.exists(path):
            self._resume(path, is_seeded)
        else:
            self._save()  # a path that cannot be written should fail before the work

    def finish(self, samples: int) -> tuple[Recurrence, ...]:
        saved, due = self._state, time.monotonic() + INTERVAL
        try:
            while len(self._state.finished) < samples:
                self._state = self._advanced(samples)
                if self._path is not None and time.monotonic() >= due:
                    self._save()
                    due = time.monotonic() + INTERVAL
        finally:
            if self._state is not saved:
                self._save()
        return self._state.finished[:samples]

    def _advanced(self, samples: int) -> _State:
        matrix, (finished, running) = self._matrix, self._state
        if not running:
            count = min(matrix.block(), samples - len(finished), _MOST_RUNNING)
            return _State(finished, tuple(self._new_run() for _ in range(count)))
        runs = list(running)
        waiting = [i for i, run in enumerate(runs) if not self._is_over(run)]
        if not waiting:
            return _State((*finished, *((run.alphas, run.betas) for run in runs)))
        products = matrix.times_rows(np.array([runs[i].current for i in waiting]))
        for i, product in zip(waiting, products, strict=True):
            runs[i] = runs[i].after(product, matrix.eps)
        return _State(finished, tuple(runs))

    def _new_run(self) -> Run:
        return Run.starting_at(self._matrix.random_signs(self._rng))

    def _is_over(self, run: Run) -> bool:
        return run.is_exhausted or len(run.alphas) == self._steps

    def _save(self) -> None:
        if self._path is None:
            return
        finished, running = self._state
        header = {
            "version": FORMAT_VERSION,
            "size": self._matrix.size,
            "dtype": self._matrix.dtype.name,
            "steps": int(self._steps),
            "seed": self._seed,
            "finished": finished,
            "running": [(run.alphas, run.betas) for run in running],
        }
        vectors = (v for run in running for v in (run.previous, run.current))
        with replacing(self._path) as file:
            np.savez(file, *vectors, density=json.dumps(header))

    def _resume(self, path: str | os.PathLike[str], is_seeded: bool) -> None:
        try:
            with open_archive(path) as archive, reading():
                self._read(archive, is_seeded)
        except _OtherRun as error:
            raise _refusal(path, error) from None
        except CheckpointError as error:
            raise _refusal(path, f"it is damaged, or no checkpoint of density ({error})") from None
        finished, running = self._state
        recurrences = [*finished, *((run.alphas, run.betas) for run in running)]
        self._matrix.skip(sum(len(alphas) for alphas, _ in recurrences))
        # Drawing the saved starts again brings the generator to where it was.
        for i, recurrence in enumerate(recurrences):
            run = self._new_run()
            if i == 0 and recurrence[0] and not self._begins_alike(run, recurrence):
                raise _refusal(path, "it was made with other params, data or noise")

    def _read(self, archive: Archive, is_seeded: bool) -> None:
        matrix, header = self._matrix, json.loads(archive.text("density"))
        ours = {"version": FORMAT_VERSION, "size": matrix.size, "dtype": matrix.dtype.name}
        for name, value in (ours | {"steps": self._steps}).items():
            if header[name] != value:
                raise _OtherRun(f"its {name} is {header[name]!s:.40}, and not {value}")
        if is_seeded and header["seed"] != self._seed:
            raise _OtherRun("it was made with another seed")
        self._seed = self._rng.bit_generator.state = header["seed"]
        finished, begun = ([*map(self._recurrence, header[x])] for x in ("finished", "running"))
        if not all(len(a) == self._steps or b[-1:] == (0,) for a, b in finished):
            raise CheckpointError("a finished start lacks steps")
        if len(begun) > _MOST_RUNNING:
            raise CheckpointError(f"it has {len(begun)} unfinished starts")

        def vector(i: int) -> np.ndarray:
            v = archive.read(f"arr_{i}", (matrix.size,), "f").astype(matrix.dtype, copy=False)
            if not np.isfinite(v).all():
                raise CheckpointError("a vector is not finite")
            return v

        running = (Run(vector(2 * i), vector(2 * i + 1), *x) for i, x in enumerate(begun))
        self._state = _State(tuple(finished), tuple(running))

    def _recurrence(self, saved: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
        alphas, betas = (tuple(map(float, numbers)) for numbers in saved)
        if not (len(alphas) == len(betas) <= self._steps and np.isfinite(alphas + betas).all()):
            raise CheckpointError("a start has the wrong numbers")
        return alphas, betas

    def _begins_alike(self, run: Run, saved: Recurrence) -> bool:
        run = run.after(self._matrix.times(run.current), self._matrix.eps)
        now, then = (run.alphas[0], run.betas[0]), (saved[0][0], saved[1][0])
        self._matrix.skip(-1)
        # Not ==, since the job may have moved to a machine that rounds differently.
        return math.dist(now, then) <= self._matrix.eps ** (2 / 3) * math.hypot(*then)


def _refusal(path: str | os.PathLike[str], why: object) -> CheckpointError:
    return CheckpointError(f"Cannot resume from {path}: {why}. Name another file.")


def _seed_of(rng: np.random.Generator) -> object:
    """Return the generator's state as JSON would give it back."""
    return json.loads(json.dumps(rng.bit_generator.state, default=np.ndarray.tolist))
