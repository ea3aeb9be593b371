"""PyOpenCL's arrays, reductions and scans, against NumPy. A second run loads the binaries that the first has saved."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from pyopencl.scan import InclusiveScanKernel

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
values = np.arange(100_003) % 97
on_device = cl_array.to_device(queue, values)
running_sum = InclusiveScanKernel(queue.context, values.dtype, "a+b", "0")
for name, found, expected in [
    ("slice", (2 * on_device + 1)[5:].get(), (2 * values + 1)[5:]),
    ("sum", cl_array.sum(on_device).get(), values.sum()),
    ("dot", cl_array.dot(on_device, on_device).get(), values @ values),
    ("scan", running_sum(on_device).get(), values.cumsum()),
]:
    np.testing.assert_array_equal(found, expected)
    print(name, found.sum())
