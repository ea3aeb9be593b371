"""The programs to measure, at sizes that suit the device."""

from dataclasses import dataclass, field
from pathlib import Path

NAMES = ["water-small", "water-large", "arrays", "keypoints"]


@dataclass(frozen=True)
class Program:
    title: str
    # Of work, in the singular.
    unit: str
    script: str
    arguments: list[str]
    # How far findings may differ, both as a share and as an amount.
    tolerance: float
    # Ratios to direct OpenCL, by the number of processes.
    targets: dict[int, float] = field(default_factory=dict)
    # Those that differ on the CUDA back end.
    cuda_targets: dict[int, float] = field(default_factory=dict)
    # What else to give it for its CUDA form, if it has one, and the findings that must then still be the same.
    cuda_arguments: tuple[str, ...] = ()
    cuda_findings: tuple[str, ...] = ()


def programs_for(is_cpu: bool, scratch: Path) -> dict[str, Program]:
    def water(side_nm: float, targets: dict[int, float], cuda_targets: dict[int, float]) -> Program:
        arguments = [str(side_nm), "10" if is_cpu else "250", str(scratch)]
        title = f"OpenMM, {side_nm} nm of water"
        return Program(title, "step", "water.py", arguments, 1e-3, targets, cuda_targets, ("CUDA",), ("first energy",))

    if is_cpu:
        # No box can be less than twice the cut-off.
        boxes = [water(1.9, {1: 0.9, 8: 0.9}, {}), water(2.5, {1: 0.9, 8: 0.9}, {})]
    else:
        boxes = [water(2.5, {1: 0.9}, {1: 1.3, 8: 2.2}), water(6.2, {1: 0.9, 8: 1.15}, {1: 1.3, 8: 3.2})]
    unknowns, side, targets = 1 << 18, 256 if is_cpu else 1024, {1: 0.8 if is_cpu else 0.9}
    arrays = Program(f"PyOpenCL, {unknowns} unknowns", "iteration", "arrays.py", [str(unknowns)], 1e-5, targets)
    keypoints = Program(f"silx, SIFT of {side} x {side}", "picture", "keypoints.py", [str(side)], 5e-3, targets)
    return dict(zip(NAMES, [*boxes, arrays, keypoints], strict=True))
