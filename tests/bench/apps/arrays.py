"""PyOpenCL solves a tridiagonal system by conjugate gradients, written as one would in NumPy.

Every operator makes a temporary array, and the host waits for two reductions in each iteration.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from device import find_device
from replica import expect, serve

ITERATIONS = 10
# Of NumPy or of PyOpenCL.
Vector = Any


def times_matrix(vector: Vector) -> Vector:
    product = 2.25 * vector
    product[1:] -= vector[:-1]
    product[:-1] -= vector[1:]
    return product


def solve(right_side: Vector, dot: Callable[[Vector, Vector], float]) -> Vector:
    solution = 0 * right_side
    residual = direction = right_side
    square = dot(residual, residual)
    for _ in range(ITERATIONS):
        product = times_matrix(direction)
        length = square / dot(direction, product)
        solution = solution + length * direction
        residual = residual - length * product
        earlier, square = square, dot(residual, residual)
        direction = residual + (square / earlier) * direction
    return solution


class Arrays:
    def __init__(self, device_name: str, unknowns: str) -> None:
        self.queue = cl.CommandQueue(cl.Context([find_device(device_name)]))
        # Two in turn, so that a result left from the last round would be wrong.
        self.right_sides = np.random.default_rng(1).standard_normal((2, int(unknowns)), np.float32)
        self.expected = [solve(each.astype(float), lambda a, b: (a * b).sum()) for each in self.right_sides]
        self.rounds = 0

    def solve_next(self) -> np.ndarray:
        which = self.rounds % 2
        self.rounds += 1
        right_side = cl_array.to_device(self.queue, self.right_sides[which])
        solution = solve(right_side, lambda a, b: float(cl_array.dot(a, b).get())).get()
        error = np.abs(solution - self.expected[which]).max()
        expect(error < 0.01, f"a solution that is {error} from NumPy's")
        return solution

    def findings(self) -> dict[str, float]:
        solution = self.solve_next()
        return {"largest": float(solution.max()), "spread": float(solution.std())}

    def run_round(self) -> int:
        self.solve_next()
        return ITERATIONS


if __name__ == "__main__":
    serve(Arrays)
