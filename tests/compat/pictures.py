"""OpenCV's filters on the device, against its own on the host."""

import hashlib

import cv2
import numpy as np

assert cv2.ocl.useOpenCL()
picture = np.random.default_rng(1).integers(0, 256, (480, 640, 3), np.uint8)
for name, apply in {
    "grey": lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY),
    "blur": lambda image: cv2.GaussianBlur(image, (5, 5), 0),
    "resize": lambda image: cv2.resize(image, (320, 240)),
    "erode": lambda image: cv2.erode(image, None),
    "transpose": cv2.transpose,
}.items():
    found = apply(cv2.UMat(picture)).get()
    assert cv2.norm(found, apply(picture), cv2.NORM_INF) <= 1, name
    print(name, hashlib.sha256(found.tobytes()).hexdigest())
