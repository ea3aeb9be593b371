"""Finds OpenCL devices. As a program, it names the one to measure: the first GPU, or else the first device."""

import json
import sys

import pyopencl as cl


def all_devices() -> list[cl.Device]:
    return [device for platform in cl.get_platforms() for device in platform.get_devices()]


def find_device(name: str) -> cl.Device:
    for device in all_devices():
        if device.name == name:
            return device
    sys.exit(f"OpenCL lists no device named {name}")


if __name__ == "__main__":
    chosen = min(all_devices(), key=lambda device: not device.type & cl.device_type.GPU)
    print(json.dumps([chosen.name, bool(chosen.type & cl.device_type.CPU)]))
