"""Running one task in every peer: checking that they agree, then taking turns."""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.worker import Worker

REFERENCE = "torch"
# Long enough to time well, and short enough that the peers share any slow spell.
TURN_SECONDS = 0.03
# An idle thread pool spins for a while, on the cores that the next peer needs.
SETTLE_SECONDS = 0.25


class Row(NamedTuple):
    title: str
    task: str
    options: dict[str, Any] = {}
    target: float | None = None
    #: The largest relative error against the reference peer that counts as agreement.
    tolerance: float = 1e-4
    jit_target: float | None = None


class Timing(NamedTuple):
    seconds: float
    #: The median over the rounds of this peer's time over the reference's in that round.
    ratio: float


class Bench:
    """The peers, each given as a name and the Python that has it."""

    def __init__(self, pythons: dict[str, str], threads: int, rounds: int) -> None:
        self.pythons, self.threads, self.rounds = pythons, threads, rounds
        self.workers = {python: Worker(python, threads) for python in set(pythons.values())}

    def ask(self, peer: str, request: str, **arguments: Any) -> Any:
        return self.workers[self.pythons[peer]].ask(peer, request, **arguments)

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()

    def time(self, row: Row, against: str = REFERENCE) -> dict[str, Timing]:
        warm = self._prepare(row)
        rounds = self.rounds if max(warm.values()) < 1 else min(self.rounds, 3)
        times: dict[str, list[float]] = {peer: [] for peer in warm}
        for number in range(rounds):
            for peer in list(warm)[:: -1 if number % 2 else 1]:
                if self.threads > 1:
                    time.sleep(SETTLE_SECONDS)
                repeats = max(1, round(TURN_SECONDS / warm[peer]))
                times[peer].append(self.ask(peer, "time", repeats=repeats))
        return {
            peer: Timing(statistics.median(own), float(np.median(np.divide(own, times[against]))))
            for peer, own in times.items()
        }

    def _prepare(self, row: Row) -> dict[str, float]:
        """Set the task up wherever it is offered, and stop if any result disagrees."""
        warm, results = {}, {}
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "result.npy"))
            for peer in self.pythons:
                seconds = self.ask(
                    peer, "prepare", task=row.task, options=row.options, save_to=path
                )
                if seconds is not None:
                    warm[peer], results[peer] = seconds, np.load(path)
        for peer, result in results.items():
            error = disagreement(row.task, result, results[REFERENCE])
            if not error <= row.tolerance:
                sys.exit(f"{row.title}: {peer} differs from {REFERENCE} by {error:.1e}")
        return warm

    def first_result(self, peer: str, row: Row) -> float | None:
        """Return the median time of a new function's first call, in a process that is warm."""
        times = [
            self.ask(peer, "first_result", task=row.task, options=row.options)
            for _ in range(min(self.rounds, 5))
        ]
        return times[0] and statistics.median(times)

    def from_a_new_process(self, peer: str, row: Row, cache: str) -> float:
        """Return the time until compiled code has given a result. jit first records twice."""
        worker = Worker(self.pythons[peer], self.threads, MINICHAIN_CACHE=cache)
        try:
            return worker.ask(peer, "first_result", task=row.task, options=row.options, calls=3)
        finally:
            worker.close()

    def growth(self, small: Row, large: Row) -> float:
        """Return minichain's time for one task over its time for another, taking turns."""
        workers = [Worker(self.pythons["minichain"], self.threads) for _ in range(2)]
        for worker, row in zip(workers, (small, large), strict=True):
            worker.ask("minichain", "prepare", task=row.task, options=row.options, save_to=None)
        ratios = [
            workers[1].ask("minichain", "time", repeats=1)
            / workers[0].ask("minichain", "time", repeats=10)
            for _ in range(min(self.rounds, 7))
        ]
        for worker in workers:
            worker.close()
        return statistics.median(ratios)

    def memory(self, peer: str, row: Row, later: bool = False) -> int | None:
        worker = Worker(self.pythons[peer], self.threads)
        warm_up = {"steps": 2} if row.task == "chain" else {"batch": 2}
        try:
            arguments = {"task": row.task, "options": row.options, "warm_up": warm_up}
            return worker.ask(peer, "memory", **arguments, later=later)
        finally:
            worker.close()


def disagreement(task: str, result: np.ndarray, expected: np.ndarray) -> float:
    if task == "rrelu":  # the draws differ, so their distributions are compared
        result, expected = (np.quantile(y, np.linspace(0.01, 0.99, 99)) for y in (result, expected))
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
