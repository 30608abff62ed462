"""Time minichain against PyTorch, and JAX and Chainer where installed. Prints Markdown."""

import argparse
import importlib.util
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.measure import REFERENCE, Bench, Row
from benchmarks.workloads import EXAMPLES, NETWORKS

TASKS = {"gradient": "gradient", "one_hvp": "one HVP", "further_hvp": "each further HVP"}
TARGETS = {"small": (1.4, 1.2, 0.5), "mlp": (1.25, 1.25, 0.85), "cnn": (0.9, 0.7, 0.85)}
JIT_TARGETS = {"small": (0.7, 0.3), "mlp": (1.1, 0.9), "cnn": (0.8, 0.6)}
#: For fuse=True, as multiples of JAX's time.
NATIVE_TARGETS = {"small": (0.7, 0.7), "mlp": (1.0, 1.0), "cnn": (0.4, 0.5)}
SECTIONS = (
    "native",
    "time",
    "first",
    "transforms",
    "shapes",
    "memory",
    "scaling",
    "jobs",
    "import",
    "profile",
)


def network_rows(names: Iterable[str]) -> list[Row]:
    rows = []
    for name in names:
        eager, compiled = TARGETS.get(name, [None] * 3), [*JIT_TARGETS.get(name, [None] * 2), None]
        for (task, title), target, jit_target in zip(TASKS.items(), eager, compiled, strict=True):
            rows.append(Row(f"{name}: {title}", task, {"network": name}, target, 1e-4, jit_target))
    return rows


def line(*cells: object) -> None:
    print("|", " | ".join("" if cell is None else str(cell) for cell in cells), "|", flush=True)


def header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    line(*columns)
    line(*["---"] * len(columns))


def others(bench: Bench) -> list[str]:
    return [peer for peer in bench.pythons if peer != REFERENCE]


def time_table(bench: Bench, title: str, rows: list[Row]) -> None:
    columns = "Work", "Target", "Target under jit", *others(bench), "PyTorch, ms"
    header(f"{title}, as a multiple of PyTorch's", *columns)
    for row in rows:
        timings = bench.time(row)
        ratios = [
            f"{timings[peer].ratio:.2f}" if peer in timings else None for peer in others(bench)
        ]
        targets = (row.target, row.jit_target) if bench.threads == 1 else (None, None)
        line(row.title, *targets, *ratios, f"{timings[REFERENCE].seconds * 1e3:.4g}")


def native_tables(bench: Bench) -> None:
    if "jax" not in bench.pythons:
        return print(
            '\nNative code is timed against JAX. In the clone, run: pip install ".[peers]"'
        )
    networks = [
        Row(f"{name}: {TASKS[task]}", task, {"network": name}, target)
        for name, targets in NATIVE_TARGETS.items()
        for task, target in zip(TASKS, targets, strict=False)
    ]
    rows = [
        *networks,
        Row("small: per-example gradients", "example_gradients", {}, 1.2),
        Row("tanh network: order 4", "series", {"order": 4}, 1.0),
        Row("small: a training step with Adam", "training_step", {"network": "small"}, 0.8),
    ]
    header("Time, as a multiple of JAX's", "Work", "Target", "fused", "jit", "JAX, ms")
    for row in rows:
        timings = bench.time(row, against="jax")
        ratios = (f"{timings[peer].ratio:.2f}" for peer in ("fused", "jit"))
        line(row.title, row.target, *ratios, f"{timings['jax'].seconds * 1e3:.3g}")

    columns = "Empty cache (target 3)", "Filled cache (target 1)", "JAX, s"
    header("Time to the first compiled result, as a multiple of JAX's", "Work", *columns)
    for row in networks:
        rounds = []
        for _ in range(min(bench.rounds, 3)):
            with tempfile.TemporaryDirectory() as cache:
                peers = "fused", "fused", "jax"
                rounds.append([bench.from_a_new_process(peer, row, cache) for peer in peers])
        cold, warm, jax = np.median(rounds, axis=0)
        line(row.title, f"{cold / jax:.2f}", f"{warm / jax:.2f}", f"{jax:.2f}")

    columns = "While recording", "Once compiled", "Eager, MB"
    header("Peak memory with fuse, as a multiple of eager mode's (target 1)", "Work", *columns)
    for row in networks[2:]:
        if eager := bench.memory("minichain", row):
            peaks = (bench.memory("fused", row, later) / eager for later in (False, True))
            line(row.title, *(f"{peak:.2f}" for peak in peaks), f"{eager / 1e6:.1f}")


def first_result_table(bench: Bench) -> None:
    peers = [peer for peer in ("jit", "jax") if peer in bench.pythons]
    columns = [f"{peer}, ms" for peer in peers]
    header("Time to the first result", "Work", "jit, in eager calls (target 10)", *columns)
    rows = [row for row in network_rows(TARGETS) if row.task != "further_hvp"]
    for row in Row("chain", "chain"), *rows:
        eager = bench.time(row)["minichain"].seconds
        firsts = [bench.first_result(peer, row) for peer in peers]
        line(row.title, f"{firsts[0] / eager:.1f}", *(s and f"{s * 1e3:.3g}" for s in firsts))


def transform_tables(bench: Bench) -> None:
    gradients = Row("small: per-example gradients", "example_gradients", {}, 1.0, jit_target=0.5)
    # Order 8 in float32 loses digits to cancellation, in each peer differently.
    eighth = Row("tanh network: order 8", "series", {"order": 8}, 0.1, tolerance=1e-3)
    fourth = Row("tanh network: order 4", "series", {"order": 4}, jit_target=0.5)
    rows = [
        gradients,
        Row("small: each example's Jacobian", "example_jacobians", target=1.5),
        Row("Jacobian of a curve fit", "curve_jacobian", target=2.0),
    ]
    time_table(bench, "Time of transforms", [*rows, fourth, eighth])
    header("minichain's growth", "Work", "Time")
    larger = gradients._replace(options={"batch": 10 * EXAMPLES})
    line("per-example gradients, ten times the batch", f"{bench.growth(gradients, larger):.1f}")
    line("Taylor mode, order 4 to 8", f"{bench.growth(fourth, eighth):.1f}")
    sixteenth = eighth._replace(options={"order": 16})
    line("Taylor mode, order 8 to 16", f"{bench.growth(eighth, sixteenth):.1f}")


def memory_table(bench: Bench) -> None:
    title = "Peak memory above the idle size, as a multiple of PyTorch's"
    header(title, "Work", "Target", *others(bench), "PyTorch, MB")
    for row in network_rows(["mlp", "cnn"]):
        if not (reference := bench.memory(REFERENCE, row)):
            print("Memory is measured only on Linux.")
            return
        peaks = [bench.memory(peer, row) for peer in others(bench)]
        ratios = [peak and f"{peak / reference:.2f}" for peak in peaks]
        line(row.title, None if row.task == "gradient" else 1.5, *ratios, f"{reference / 1e6:.1f}")


def scaling_table(bench: Bench) -> None:
    header("minichain's cost of ten times the work (target 12)", "Work", "Time", "Memory")
    cases = [(f"chain, {n:,} to {10 * n:,} steps", "chain", {}, "steps", n) for n in (300, 3000)]
    for name in "mlp", "cnn":
        batch = NETWORKS[name].input_shape[0]
        title = f"{name}: one HVP, batch {batch} to {10 * batch}"
        cases.append((title, "one_hvp", {"network": name}, "batch", batch))
    for title, task, options, key, size in cases:
        rows = [Row(title, task, {**options, key: n}) for n in (size, 10 * size)]
        small, large = (bench.memory("minichain", row) for row in rows)
        line(title, f"{bench.growth(*rows):.1f}", small and large and f"{large / small:.1f}")


def job_table(bench: Bench, fashion_mnist: Path) -> None:
    import minichain

    rows = [
        Row(f"{name}: top 5 eigenvalues, with set-up", "eigenvalues", {"network": name}, None, 1e-3)
        for name in TARGETS
    ]
    with tempfile.TemporaryDirectory() as folder:
        if fashion_mnist.is_dir():
            data = os.path.join(folder, "data.npz")
            x, t = minichain.concat_examples(
                minichain.datasets.get_fashion_mnist(root=fashion_mnist)[0]
            )
            np.savez(data, x=x, t=t)
            # Rounding differences grow over hundreds of steps, so the losses agree less closely.
            rows += [
                Row(
                    f"{name}: a Fashion-MNIST epoch",
                    "epoch",
                    {"network": name, "data": data},
                    None,
                    1e-2,
                )
                for name in ("mlp", "cnn")
            ]
        else:
            print(f"\nNo epoch is timed: {fashion_mnist} is missing. See --fashion-mnist.")
        time_table(bench, "Time of whole jobs", rows)


def profile_table(bench: Bench) -> None:
    header("Where minichain's time goes in one HVP", "Network", "Largest shares")
    for name in TARGETS:
        shares = bench.ask("minichain", "profile", task="one_hvp", options={"network": name})
        largest = sorted(shares, key=shares.get, reverse=True)[:5]
        line(name, ", ".join(f"{node} {shares[node]:.0%}" for node in largest))


def import_table(rounds: int) -> None:
    def seconds(module: str) -> float:
        code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment))

    # An installed package has its bytecode. The first round writes it and does not count.
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        ratios = [seconds("minichain") / seconds("numpy") for _ in range(rounds + 1)][1:]
    header("Import time, as a multiple of NumPy's", "Work", "Target", "minichain")
    line("import", 2, f"{statistics.median(ratios):.2f}")


def find_peers(parser: argparse.ArgumentParser, wanted: list[str]) -> dict[str, str]:
    if importlib.util.find_spec(REFERENCE) is None:
        parser.error('PyTorch is the reference. In the clone, run: pip install ".[peers]"')
    pythons = dict.fromkeys(["minichain", "jit", "fused", REFERENCE], sys.executable)
    for peer in wanted:
        if python := os.environ.get(f"{peer.upper()}_PYTHON"):
            pythons[peer] = python
        elif importlib.util.find_spec(peer):
            pythons[peer] = sys.executable
    return pythons


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="JAX_PYTHON and CHAINER_PYTHON may name other interpreters that have those peers.",
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=31, help="turns for each peer (default 31)")
    parser.add_argument(
        "--peers", nargs="*", choices=["jax", "chainer"], default=["jax", "chainer"]
    )
    parser.add_argument(
        "--fashion-mnist",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="the folder of its IDX files (default: that of Debian's dataset-fashion-mnist)",
    )
    args = parser.parse_args()
    if args.threads < 1 or args.rounds < 1:
        parser.error("--threads and --rounds must be at least 1")

    bench = Bench(find_peers(parser, args.peers), args.threads, args.rounds)
    versions = [f"{peer} {bench.ask(peer, 'version')}" for peer in bench.pythons]
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {', '.join(versions)}")
    print(f"{args.threads} thread(s) on {platform.platform()}")
    if "native" in args.only:
        native_tables(bench)
    if "time" in args.only:
        rows = [
            Row("chain", "chain", target=1.7, jit_target=0.35),
            Row("prelu", "prelu", target=0.6),
            Row("rrelu", "rrelu", target=0.6, tolerance=2e-3),
            *network_rows(TARGETS),
            Row(
                "small: loss compiled, backward outside",
                "backward_outside",
                {"network": "small"},
                jit_target=1.0,
            ),
            Row("small: a training step with Adam", "training_step", {"network": "small"}),
            Row("mlp: its matrix products alone", "products", {"network": "mlp"}),
        ]
        time_table(bench, "Time", rows)
    if "first" in args.only:
        first_result_table(bench)
    if "transforms" in args.only:
        transform_tables(bench)
    if "shapes" in args.only:
        time_table(
            bench, "Time on other shapes", network_rows(n for n in NETWORKS if n not in TARGETS)
        )
    if "memory" in args.only:
        memory_table(bench)
    if "scaling" in args.only:
        scaling_table(bench)
    if "jobs" in args.only:
        job_table(bench, args.fashion_mnist)
    if "import" in args.only:
        import_table(args.rounds)
    if "profile" in args.only:
        profile_table(bench)
    bench.close()


if __name__ == "__main__":
    main()
