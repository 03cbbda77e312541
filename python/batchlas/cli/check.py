"""test every kernel against NumPy, and print a report for a bug"""

import argparse

from .. import self_test
from ..bench import libraries
from . import info
from . import options as typed

EXAMPLES = """\
  batchlas check                 every device that is found
  batchlas check --device gpu
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    typed.add_device(parser, None)


def run(options: argparse.Namespace) -> None:
    print(info.versions())
    outcomes, absences = [], []
    for name in [options.device] if options.device else libraries.DEVICES:
        try:
            found, device = info.usable(name)
        except RuntimeError as error:
            absences.append(str(error))
            continue
        print(f"\n{name}: {info.described(device)}")
        for title, outcome in self_test.run([library.like for library in found], device):
            print(f"  {title:<52} {outcome}", flush=True)
            outcomes.append(outcome)
    if not outcomes:
        raise RuntimeError("\n".join(absences))
    if failed := sum(outcome.startswith(self_test.FAILED) for outcome in outcomes):
        raise RuntimeError(f"{failed} of {len(outcomes)} checks failed")
    print(f"\n{outcomes.count(self_test.PASSED)} checks passed, and none failed")
