"""PyOpenCL's arrays in SVM, and NumPy's in fine-grained SVM, against NumPy."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from pyopencl.tools import SVMAllocator

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
values = np.arange(100_003) % 97
coarse = cl_array.to_device(queue, values, allocator=SVMAllocator(queue.context, queue=queue))
fine = cl.fsvm_empty_like(queue.context, values)
fine[:] = values
program = cl.Program(queue.context, "kernel void twice(global long* each) { each[get_global_id(0)] *= 2; }").build()
program.twice(queue, (len(values) - 3,), None, cl.SVM(fine[3:])).wait()
for name, found, expected in [
    ("slice", (2 * coarse[5:] + 1).get(), (2 * values + 1)[5:]),
    ("sum", cl_array.sum(coarse).get(), values.sum()),
    ("fine", fine, np.concatenate([values[:3], 2 * values[3:]])),
]:
    np.testing.assert_array_equal(found, expected)
    print(name, found.sum())
