"""Run a graph with ONNX Runtime, on the device that was asked for and no other."""

import contextlib
import ctypes
import io
import logging
import re
import sys
from collections.abc import Callable

import onnxruntime as ort

from scorer.compute.arrays import Array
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
        # On a CPU, this fused operator takes four times as long as its two parts.
        slower = ["SkipLayerNormFusion"] if device == "cpu" else []
        self._session = ort.InferenceSession(
            content, options, providers, enable_fallback=0, disabled_optimizers=slower
        )
        if device != "cpu" and self._session.get_providers()[0] != CUDA:
            raise RuntimeError("ONNX Runtime could not load the CUDA libraries")

    def run(self, feed: dict[str, Array]) -> Array:
        try:
            probabilities: Array = self._session.run(["probabilities"], feed)[0]
        except Exception as error:  # ONNX Runtime's exceptions share no narrower class
            if OUT_OF_MEMORY.search(str(error)):
                raise MemoryError(f"{self.device} is out of memory") from error
            raise
        return probabilities


def open_sessions(
    content: bytes, device: str, prefers_gpu: bool, warm_up: Callable[[Session], object]
) -> list[Session]:
    """Load and try a graph on each device. Only `auto` may settle for the CPU, and it says why."""

    def tried(name: str) -> Session:
        session = Session(content, name)
        warm_up(session)  # cuDNN loads late
        return session

    check_device_name(device)
    visible = count_gpus() if device.startswith("cuda") or (device == "auto" and prefers_gpu) else 0
    if device.startswith("cuda") and int(device.partition(":")[2] or 0) >= visible:
        raise ScoreError(
            f"Cannot use {device}, because NVIDIA's driver shows {visible} GPUs; "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    if visible:
        names = [device] if ":" in device else [f"cuda:{number}" for number in range(visible)]
        try:
            return [tried(name) for name in names]
        except (ImportError, ScoreError):  # of the tokenizer's, which the CPU would meet too
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:200]
            problem = f"There is a GPU, but CUDA did not start ({cause}); install the 'cuda' extra"
            if device != "auto":
                raise ScoreError(f"{problem}, or use --device cpu.") from error
            log.warning("%s. Using the CPU.", problem)
    return [tried("cpu")]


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
