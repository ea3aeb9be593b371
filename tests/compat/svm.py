"""PyOpenCL's arrays in SVM, and NumPy's in the finest SVM that the device has, against NumPy."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from pyopencl.tools import SVMAllocator

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
values = np.arange(100_003) % 97
coarse = cl_array.to_device(queue, values, allocator=SVMAllocator(queue.context, queue=queue))
is_fine = queue.device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER
shared = (cl.fsvm_empty_like if is_fine else cl.csvm_empty_like)(queue.context, values)
with cl.SVM(shared).map_rw(queue) as mapped:
    mapped[:] = values
program = cl.Program(queue.context, "kernel void twice(global long* each) { each[get_global_id(0)] *= 2; }").build()
program.twice(queue, (len(values) - 3,), None, cl.SVM(shared[3:])).wait()
with cl.SVM(shared).map_ro(queue) as mapped:
    doubled = mapped.copy()
for name, found, expected in [
    ("slice", (2 * coarse[5:] + 1).get(), (2 * values + 1)[5:]),
    ("sum", cl_array.sum(coarse).get(), values.sum()),
    ("shared", doubled, np.concatenate([values[:3], 2 * values[3:]])),
]:
    np.testing.assert_array_equal(found, expected)
    print(name, found.sum())
