"""An OpenCL program that saves a binary of each kind, or loads and runs them: saved_programs.py save|load FOLDER"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyopencl as cl

KERNEL = "kernel void add(global int* data) { data[get_global_id(0)] += AMOUNT; }"
AMOUNTS = {"plain": 1, "options": 2, "includes": 3, "linked": 20}


def save(context: cl.Context, folder: Path) -> None:
    def program(source: str) -> cl.Program:
        return cl.Program(context, source)

    made = {
        "plain": program(f"#define AMOUNT 1\n{KERNEL}").build(),
        "options": program(KERNEL).build("-DAMOUNT=2"),
        "object": program(f"int scaled(int value);\n{KERNEL}").compile("-DAMOUNT=scaled(4)"),
    }
    # The header is gone by the time that the binary is loaded.
    with tempfile.TemporaryDirectory() as headers:
        Path(headers, "amount.h").write_text("#define AMOUNT 3\n")
        made["includes"] = program(f"#include <amount.h>\n{KERNEL}").build(["-I", headers])
    part = program('#include "factor.h"\nint scaled(int value) { return FACTOR * value; }')
    part.compile(headers=[("factor.h", program("#define FACTOR 5\n"))])
    made["library"] = cl.link_program(context, [part], ["-create-library"])
    made["linked"] = cl.link_program(context, [made["object"], made["library"]])
    for name, each in made.items():
        (folder / name).write_bytes(each.binaries[0])


def load(context: cl.Context, folder: Path) -> None:
    def program(name: str) -> cl.Program:
        return cl.Program(context, context.devices, [(folder / name).read_bytes()])

    def check(name: str, built: cl.Program, amount: int) -> None:
        values = np.arange(4, dtype=np.int32)
        data = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        built.add(queue, values.shape, None, data)
        cl.enqueue_copy(queue, values, data)
        if list(values) != list(range(amount, amount + 4)):
            sys.exit(f"'{name}' should add {amount} to [0 1 2 3], and gave {values}")

    queue = cl.CommandQueue(context)
    for name, amount in AMOUNTS.items():
        check(name, program(name).build(), amount)
    check("object and library", cl.link_program(context, [program("object"), program("library")]), AMOUNTS["linked"])


if __name__ == "__main__":
    {"save": save, "load": load}[sys.argv[1]](cl.Context(cl.get_platforms()[0].get_devices()[:1]), Path(sys.argv[2]))
    # It stays, so that its parent can see which library it has loaded.
    print("done", flush=True)
    sys.stdin.read()
