"""The command line: python -m minichain."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import minichain


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"must be an integer from 0 to {2**32 - 1}, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m minichain", description=minichain.__doc__)
    parser.add_argument("--version", action="version", version=f"minichain {minichain.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "Train a small network on digits and measure its Hessian.")
    demo.add_argument("--seed", type=_seed, default=0, help="for weights and shuffling (default 0)")
    demo.add_argument("--device", default="-1", help="-1 for the CPU (default), or a GPU's number")
    demo.add_argument(
        "--fuse",
        action=argparse.BooleanOptionalAction,
        help="compile to native code (the default on the CPU), or on a GPU to fused kernels",
    )
    demo.add_argument(
        "--picture",
        type=Path,
        default=Path("minichain-spectrum.png"),
        help="where to save the spectrum, given the plot extra (default %(default)s)",
    )
    command("info", "Print the versions, the C compiler, and what a GPU would use.")
    run = command("run", "Run a Chainer script: `import chainer` gives minichain.")
    run.add_argument("script")
    run.add_argument("args", nargs=argparse.REMAINDER, help="passed on to the script")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    # Each command imports only what it needs.
    if args.command == "demo":
        from minichain import demo

        try:
            device = minichain.get_device(args.device)
            device.use()
        except (RuntimeError, ValueError) as error:
            parser.exit(2, f"--device {args.device}: {error}\n")
        demo.run(args.seed, device, args.picture, device.id < 0 if args.fuse is None else args.fuse)
    elif args.command == "info":
        from minichain import info

        print(info.report())
    else:
        from minichain import compat

        compat.run_script(args.script, args.args)


if __name__ == "__main__":
    main()
