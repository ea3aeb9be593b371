"""What every measured program shares: it runs rounds of its work when compare.py says so.

A program's arguments are the device's name and then its own. It first says what it found in a fixed piece of work.
Each request is then a line with a start and an end, on the monotonic clock, and its answer is a line with the units of
work done and the time when the last had ended.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Protocol


class Work(Protocol):
    def findings(self) -> dict[str, float]:
        """Results that must not depend on the way to the device. Finding them builds every kernel."""

    def run_round(self) -> int:
        """Returns the units of work done, once it has checked them."""


def expect(is_right: bool, what: str) -> None:
    if not is_right:
        sys.exit(f"a wrong result: {what}")


def serve(make_work: Callable[..., Work]) -> None:
    # Libraries print their warnings on the standard output.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    work = make_work(*sys.argv[1:])
    findings = work.findings()
    work.run_round()
    print(json.dumps(findings), file=answers)
    for request in sys.stdin:
        start, end = json.loads(request)
        time.sleep(max(start - time.monotonic(), 0))
        units = work.run_round()
        while time.monotonic() < end:
            units += work.run_round()
        print(json.dumps([units, time.monotonic()]), file=answers)
