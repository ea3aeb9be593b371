"""A private daemon of NVIDIA's Multi-Process Service."""

import shutil
import subprocess
from pathlib import Path

from team import EXIT_SECONDS, Failure

CONTROL = "nvidia-cuda-mps-control"


class Mps:
    def __init__(self, folder: Path) -> None:
        if not shutil.which(CONTROL):
            raise Failure(f"there is no {CONTROL}")
        folder.mkdir()
        self.log = folder / "control.log"
        # Only the CUDA processes may find MPS: an OpenCL program that does cannot start.
        self.wrapper = ["env", f"CUDA_MPS_PIPE_DIRECTORY={folder}", f"CUDA_MPS_LOG_DIRECTORY={folder}"]
        if subprocess.run([*self.wrapper, CONTROL, "-d"], stdin=subprocess.DEVNULL, check=False).returncode != 0:
            raise Failure(f"{CONTROL} could not start")

    def check_used(self) -> None:
        """CUDA quietly goes straight to the device when it cannot reach MPS."""
        if not self.log.exists() or "NEW CLIENT" not in self.log.read_text():
            raise Failure("the CUDA processes did not use MPS")

    def stop(self) -> None:
        subprocess.run([*self.wrapper, CONTROL], input=b"quit\n", timeout=EXIT_SECONDS, check=False)
