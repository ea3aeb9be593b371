"""The table of results, on the standard output and as JSON, in the form of clmux-bench's."""

import os
from statistics import median
from typing import Any

from programs import Program

Json = dict[str, Any]


def number_text(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def summary_of(samples: list[float]) -> Json | None:
    return (
        {"median": median(samples), "min": min(samples), "max": max(samples), "samples": samples} if samples else None
    )


def cell(summary: Json | None) -> str:
    return "{} ({}-{})".format(*(number_text(summary[key]) for key in ["median", "min", "max"])) if summary else "-"


class Table:
    def __init__(self, device: str, runs: int, seconds: float, has_peer: bool) -> None:
        cores = os.cpu_count()
        self.has_peer = has_peer
        self.results: Json = {"device": device, "host_cores": cores, "runs": runs, "seconds": seconds, "rows": []}
        print(f"{device}; {cores} host cores\nMedian (min-max) of {runs} runs of {seconds} s, each way in turn\n")
        ways = ["direct", "clmux", "CUDA under MPS"]
        self.print_line("", "processes and program", "", *ways, "back end", "launches", "ratio", "target")

    def print_line(self, count: str, title: str, unit: str, direct: str, clmux: str, peer: str, *rest: str) -> None:
        backend, launches, ratio, target = rest
        rates = "".join(f" {rate:>22}" for rate in ([direct, clmux, peer] if self.has_peer else [direct, clmux]))
        line = f"{count:2} {title:26} {unit:12}{rates} {backend:>8} {launches:>8} {ratio:>7}  {target}"
        print(line.rstrip(), flush=True)

    def add(
        self, program: Program, count: int, backend: str, rates: dict[str, list[float]], launches_per_unit: float
    ) -> None:
        direct, clmux, peer = (summary_of(rates.get(way, [])) for way in ["direct", "clmux", "cuda_mps"])
        ratio = median(rates["clmux"]) / median(rates["direct"])
        unit = f"{program.unit}s/s"
        row = {
            "row": str(count),
            "title": program.title,
            "unit": unit,
            "backend": backend,
            "direct": direct,
            "clmux": clmux,
        }
        row |= {"cuda_mps": peer, "launches_per_unit": launches_per_unit, "ratio": ratio, "speed_up": ratio}
        verdict = ""
        if target := (program.targets | (program.cuda_targets if backend == "cuda" else {})).get(count):
            row["target"] = target
            verdict = f">= {target}x{'' if ratio >= target else ' missed'}"
        self.results["rows"].append(row)
        figures = [
            cell(direct),
            cell(clmux),
            cell(peer),
            backend,
            number_text(launches_per_unit),
            f"{number_text(ratio)}x",
        ]
        self.print_line(str(count), program.title, unit, *figures, verdict)
