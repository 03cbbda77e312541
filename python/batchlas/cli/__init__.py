"""The `batchlas` command. Each module here is one subcommand."""

import argparse
import sys
from collections.abc import Sequence

from .. import __version__
from . import bench, cache, check, compile, info, tune

_COMMANDS = (info, check, bench, tune, compile, cache)
_EXAMPLES = """\
examples:
  batchlas info
  batchlas bench --shape 20x9x20 --dtype f64
  batchlas tune --help
"""


def parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "batchlas", None, "Batched matrix multiplication.", _EXAMPLES, formatter_class=raw
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for module in _COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=module.__doc__,
            description=module.__doc__,
            epilog=f"examples:\n{module.EXAMPLES}",
            formatter_class=raw,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser().parse_args(arguments)
    try:
        options.run(options)
    except (MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        sys.exit(f"batchlas: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
