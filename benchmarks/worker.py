"""The process in which peers run, and which answers the driver's requests.

Peers that one Python has share one process. Chainer needs its old NumPy, and so another.
"""

import ctypes
import functools
import gc
import importlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np


class Worker:
    """The driver's handle on that process."""

    def __init__(self, python: str, threads: int, **environment: str) -> None:
        limits = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "OPENBLAS", "MKL")}
        self.process = subprocess.Popen(
            [python, "-m", "benchmarks.worker", str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parent.parent,
            env={**os.environ, **limits, **environment},
        )

    def ask(self, peer: str, request: str, **arguments: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps([peer, request, arguments]), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit(f"{peer} failed at {request} {arguments}; see its error above")
        return json.loads(answer)

    def close(self) -> None:
        self.process.communicate()


class Server:
    def __init__(self, peer: str) -> None:
        self.peer = importlib.import_module(f"benchmarks.peers.{peer}")

    def version(self) -> str:
        return self.peer.version

    def prepare(self, task: str, options: dict[str, Any], save_to: str | None) -> float | None:
        """Set a task up and save its result. Return the time of a warm run, or None."""
        if not hasattr(self.peer.tasks, task):
            return None
        self.run = getattr(self.peer.tasks, task)(**options)
        # jit records twice, and then the backward pass. Only after that is the result its own.
        for _ in range(4):
            self.run()
        result = np.concatenate([np.asarray(a).ravel() for a in self.run()])
        if save_to is not None:
            np.save(save_to, result)
        return self.time(1)

    def first_result(self, task: str, options: dict[str, Any], calls: int = 1) -> float | None:
        """Return the time of a task's first runs, which includes compiling it."""
        if not hasattr(self.peer.tasks, task):
            return None
        self.run = getattr(self.peer.tasks, task)(**options)
        return self.time(calls) * calls

    def time(self, repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            self.run()
        return (time.perf_counter() - start) / repeats

    def profile(self, task: str, options: dict[str, Any]) -> dict[str, float]:
        """Return the share of a task's time that each kind of node's forward takes."""
        self.prepare(task, options, None)
        runs = [(self.peer.forward_seconds(self.run), self.time(1)) for _ in range(50)]
        shares = {
            name: float(np.median([seconds[name] / whole for seconds, whole in runs]))
            for name in runs[0][0]
        }
        return {**shares, "between nodes": 1 - sum(shares.values())}

    def memory(
        self, task: str, options: dict[str, Any], warm_up: dict[str, Any], later: bool
    ) -> int | None:
        """Return the peak resident bytes above the idle size. Ask a fresh process.

        With ``later``, leave out the first calls, in which jit records.
        """
        if not hasattr(self.peer.tasks, task) or not os.path.exists("/proc/self/clear_refs"):
            return None
        # A tiny run first, so that library code that loads on first use counts as idle.
        tiny = getattr(self.peer.tasks, task)(**{**options, **warm_up})
        for _ in range(4):
            tiny()
        del tiny
        gc.collect()
        _trim_heap()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        idle = _status("VmRSS")
        run = getattr(self.peer.tasks, task)(**options)
        for _ in range(4):
            run()
        if later:
            _trim_heap()
            Path("/proc/self/clear_refs").write_text("5")
            run()
        return _status("VmHWM") - idle


def _trim_heap() -> None:
    """Give freed memory back, or the measured run would reuse it unseen."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None:
        trim(0)


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def serve(threads: int) -> None:
    if hasattr(os, "sched_setaffinity"):
        # JAX has no switch for its number of threads, so every peer is held to as many cores.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    # minichain raises malloc's thresholds (see backend/memory.py). Every peer gets the same.
    np.empty(31 * 2**20, np.uint8)
    server = functools.cache(Server)
    for line in sys.stdin:
        peer, request, arguments = json.loads(line)
        print(json.dumps(getattr(server(peer), request)(**arguments)), flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
