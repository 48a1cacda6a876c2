"""Run a graph with ONNX Runtime, on the device that was asked for and no other."""

import contextlib
import ctypes
import io
import logging
import re
import sys
from collections.abc import Callable

import onnxruntime as ort

from scorer.arrays import Array
from scorer.errors import ScoreError, UsageError

log = logging.getLogger(__name__)

CUDA = "CUDAExecutionProvider"
OUT_OF_MEMORY = re.compile("Failed to allocate memory|Available memory of|out of memory")


class Session:
    """A loaded graph. Each call uses one core, and any number of threads may call at once."""

    def __init__(self, content: bytes, device: str) -> None:
        self.device = device
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.enable_mem_pattern = False  # it would plan again for every new batch shape
        providers: list[object] = ["CPUExecutionProvider"]
        if device != "cpu":
            ort.set_default_logger_severity(4)
            with contextlib.redirect_stdout(io.StringIO()):
                ort.preload_dlls()
            providers = [(CUDA, {"device_id": device.removeprefix("cuda:"), "use_tf32": "0"})]
        self._session = ort.InferenceSession(content, options, providers, enable_fallback=0)
        if device != "cpu" and self._session.get_providers()[0] != CUDA:
            raise RuntimeError("ONNX Runtime could not load the CUDA libraries")

    def run(self, feed: dict[str, Array]) -> Array:
        try:
            probabilities: Array = self._session.run(None, feed)[0]
        except Exception as error:  # ONNX Runtime's exceptions share no narrower class
            if OUT_OF_MEMORY.search(str(error)):
                raise MemoryError(f"{self.device} is out of memory") from error
            raise
        return probabilities


def open_session(
    content: bytes, device: str, prefers_gpu: bool, warm_up: Callable[[Session], object]
) -> Session:
    """Load and try a graph. Only `auto` may settle for the CPU, and then it says why."""
    check_device_name(device)
    if device.startswith("cuda") or (device == "auto" and prefers_gpu and count_gpus()):
        number = int(device.partition(":")[2] or 0)
        if number >= count_gpus():
            raise ScoreError(
                f"Cannot use {device}, because NVIDIA's driver shows {count_gpus()} GPUs; "
                "check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
            )
        try:
            session = Session(content, f"cuda:{number}")
            warm_up(session)  # cuDNN loads late
            return session
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:200]
            problem = f"There is a GPU, but CUDA did not start ({cause}); install the 'cuda' extra"
            if device != "auto":
                raise ScoreError(f"{problem}, or use --device cpu.") from error
            log.warning("%s. Using the CPU.", problem)
    session = Session(content, "cpu")
    warm_up(session)
    return session


def check_device_name(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", device):
        raise UsageError(f"There is no device {device!r}; use auto, cpu, cuda or cuda:N.")


def count_gpus() -> int:
    """Ask the driver: ONNX Runtime lists CUDA as available whether or not there is a GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value
