"""Checks that what users wrote against each release, or stored with it, still works with this build."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import interfaces
import outputs
import programs
import releases
import stored
from processes import Failure
from trees import Pair


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run compat --released", description=__doc__)
    parser.add_argument("build", type=Path, help="the new build folder, which ./run gives")
    parser.add_argument(
        "--built",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="a full build of a release, to use as it is",
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="run the checks whose names have this text")
    return parser.parse_args()


def attempt(name: str, check: Callable[[], str]) -> tuple[bool, str]:
    start = time.monotonic()
    try:
        return True, f"ok      {name}: {check()} ({time.monotonic() - start:.0f} s)"
    except (Failure, OSError) as failure:
        return False, f"FAILED  {name}: {str(failure).strip()}".replace("\n", "\n        ")


def check_release(pair: Pair, only: str) -> list[bool]:
    checks = {
        name: check
        for group in (interfaces, outputs, stored, programs)
        for name, check in group.checks(pair).items()
        if only in name
    }
    if not checks:
        raise Failure(f"no check's name has {only!r}: run without --only to see them")
    verdicts = []
    # As many as ./run test runs at once, since some tests have deadlines.
    with ThreadPoolExecutor(2) as pool:
        for passed, line in pool.map(attempt, checks, checks.values()):
            print(line, flush=True)
            verdicts.append(passed)
    return verdicts


def main() -> int:
    arguments = parse_arguments()
    build = arguments.build.resolve()
    if not (build / "bin/clmuxd").exists():
        raise Failure(f"{build} has no bin/clmuxd: build it first")
    for name in list(os.environ):
        if name.startswith("CLMUX_"):
            del os.environ[name]

    verdicts = []
    for release in releases.prepare(build / "released", arguments.built):
        print(f"Release {release.commit[:7]}", flush=True)
        with tempfile.TemporaryDirectory(prefix="clmux-") as scratch:
            verdicts += check_release(Pair(release, build, Path(scratch).resolve()), arguments.only)
    print(f"{sum(verdicts)} of {len(verdicts)} checks passed")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"compat: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
