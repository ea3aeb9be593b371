"""silx finds the SIFT keypoints of pictures: many kernels of falling sizes, with counts read back between them."""

import numpy as np
import pyopencl as cl
from device import find_device
from replica import expect, serve
from silx.opencl.sift import SiftPlan

TILE = 16


def draw_picture(side: int, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    tiles = np.kron(random.random((side // TILE, side // TILE)), np.ones((TILE, TILE)))
    return (tiles + 0.02 * random.random(tiles.shape)).astype(np.float32)


def summary_of(keypoints: np.recarray) -> dict[str, float]:
    """They come in no fixed order."""
    expect(len(keypoints) > 0, "no keypoints")
    means = {field: float(keypoints[field].mean(dtype=float)) for field in ["x", "y", "scale", "desc"]}
    return {"count": len(keypoints)} | means


class Keypoints:
    def __init__(self, device_name: str, side: str) -> None:
        # Two in turn, so that a result left from the last round would be wrong.
        self.pictures = [draw_picture(int(side), seed) for seed in range(2)]
        self.plan = SiftPlan(template=self.pictures[0], ctx=cl.Context([find_device(device_name)]))
        self.first_summaries = [summary_of(self.plan.keypoints(picture)) for picture in self.pictures]
        self.rounds = 0

    def findings(self) -> dict[str, float]:
        return {
            f"{name} in picture {which}": value
            for which, summary in enumerate(self.first_summaries)
            for name, value in summary.items()
        }

    def run_round(self) -> int:
        which = self.rounds % 2
        self.rounds += 1
        found, first = summary_of(self.plan.keypoints(self.pictures[which])), self.first_summaries[which]
        expect(all(abs(found[name] / first[name] - 1) < 0.005 for name in first), f"{found}, after {first}")
        return 1


if __name__ == "__main__":
    serve(Keypoints)
