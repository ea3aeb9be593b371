"""Times real programs directly and through clmux. CLMUX_DEVICE chooses the device.

It runs under `clmuxctl run`, whose daemon counts the launches, and in a Python that has OpenMM, PyOpenCL and silx.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from comparison import Comparison, Settings, python_command
from mps import Mps
from programs import NAMES, Program, programs_for
from table import Table
from team import Failure


def counts(text: str) -> list[int]:
    return sorted({int(word) for word in text.split(",")})


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench --apps", description=__doc__.splitlines()[0])
    parser.add_argument("clmuxctl", help=argparse.SUPPRESS)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=f"any of {', '.join(NAMES)} (all)")
    parser.add_argument("--processes", type=counts, default=[1, 8], metavar="N,...", help="how many run at once (1,8)")
    parser.add_argument("--runs", type=int, default=5, help="runs of each program, each way (5)")
    parser.add_argument("--seconds", type=float, default=0.5, help="the least length of a run (0.5)")
    parser.add_argument("--no-peer", action="store_true", help="leave out OpenMM's CUDA platform under MPS")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results to this file")
    options = parser.parse_intermixed_args()
    for name in options.programs:
        if name not in NAMES:
            parser.error(f"there is no program {name!r}: choose from {', '.join(NAMES)}")
    if options.processes[0] < 1 or options.runs < 1 or not 0 < options.seconds <= 3600:
        parser.error("--processes and --runs must be at least 1, and --seconds above 0 and at most 3600")
    if options.json:
        try:
            # Found out before the measuring, and without emptying an earlier file.
            options.json.open("a").close()
        except OSError as error:
            parser.error(f"{error}; give --json another path")
    return options


def choose_device(clmuxctl: str) -> tuple[str, bool]:
    """Its name, and whether it is a CPU. Only a client of the daemon sees what CLMUX_DEVICE leaves."""
    command = [clmuxctl, "run", "--opencl", "--", *python_command("device.py")]
    ended = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if ended.returncode != 0:
        sys.exit("PyOpenCL found no device through clmux")
    name, is_cpu = json.loads(ended.stdout)
    return name, is_cpu


def start_mps(device_name: str, scratch: Path, cleanup: ExitStack) -> Mps | None:
    try:
        if not device_name.startswith("NVIDIA"):
            raise Failure("the device is not NVIDIA's")
        mps = Mps(scratch / "mps")
    except Failure as failure:
        print(f"CUDA under MPS is skipped: {failure}")
        return None
    cleanup.callback(mps.stop)
    return mps


def measure(program: Program, settings: Settings, processes: list[int], table: Table) -> bool:
    comparison = Comparison(program, settings)
    try:
        for count in processes:
            comparison.measure(count, table)
    except Failure as failure:
        print(f"{program.title} FAILED: {failure}", flush=True)
        return False
    finally:
        comparison.dismiss()
    return True


def main() -> int:
    options = parse_options()
    device_name, is_cpu = choose_device(options.clmuxctl)
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        known = programs_for(is_cpu, scratch)
        programs = [known[name] for name in options.programs or NAMES]
        wants_peer = not options.no_peer and any(program.cuda_arguments for program in programs)
        mps = start_mps(device_name, scratch, cleanup) if wants_peer else None
        settings = Settings(options.clmuxctl, device_name, mps, options.runs, options.seconds)
        table = Table(device_name, options.runs, options.seconds, has_peer=mps is not None)
        failed = [program.title for program in programs if not measure(program, settings, options.processes, table)]
    if options.json:
        options.json.write_text(json.dumps(table.results | {"failed": failed}, indent=1) + "\n")
    print(
        "\nA ratio is clmux's rate over the direct one. Launches are for each unit of work, as the daemon counted them."
    )
    print(f"Failed: {'; '.join(failed)}." if failed else "Every process found the same results, either way.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
