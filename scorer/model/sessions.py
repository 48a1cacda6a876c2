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
from scorer.errors import ScoreError, UsageError, first_sentence
from scorer.model.embedding_bags import without_embedding_bags
from scorer.model.protobuf import Content

log = logging.getLogger(__name__)

CUDA = "CUDAExecutionProvider"
DEVICE_NAME = re.compile(r"auto|cpu|cuda(:(0|[1-9]\d?))?")
OUT_OF_MEMORY = re.compile(
    r"failed to allocate|available memory of|out.?of.?memory|alloc(ation)?.failed|bad.alloc"
    r"|MemoryAllocation|insufficient.(memory|workspace)|not enough memory",
    re.IGNORECASE,
)
LIBRARY_FAILURE = re.compile(r"(CU[A-Z]+ failure|Failed to load)[^;\n]*")
NO_DEVICE, STUB_DRIVER = 100, 34  # These results of cuInit mean that there is no GPU.


class GraphError(Exception):
    """ONNX Runtime could not load or run a graph. The message is the cause alone."""


class WrongResults(Exception):
    """A device does not reproduce the results that a model file stores."""


class Session:
    """A loaded graph. Each call uses `threads` cores, and several calls may overlap."""

    def __init__(
        self, content: Content, device: str, threads: int = 1, whole: bool = False
    ) -> None:
        """With `whole`, ONNX Runtime runs every node on a CPU too, as it does for other clients."""
        self.device = device
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        options.enable_mem_pattern = False  # It would plan memory again for each batch shape.
        self._run_options = ort.RunOptions()
        if threads > 1:
            # Only the largest batches get several cores. Their memory is given back after each.
            self._run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        providers: list[object] = ["CPUExecutionProvider"]
        printed = io.StringIO()
        if device != "cpu":
            ort.set_default_logger_severity(4)
            with contextlib.redirect_stdout(printed):
                ort.preload_dlls()
            providers = [(CUDA, {"device_id": device.removeprefix("cuda:"), "use_tf32": "0"})]
        # On a CPU, this fused operator takes four times as long as its two parts.
        disabled = ["SkipLayerNormFusion"] if device == "cpu" else []
        try:
            keeps_bags = whole or device != "cpu"
            model, self._bags = (content, []) if keeps_bags else without_embedding_bags(content)
            self._session = ort.InferenceSession(
                bytes(model), options, providers, enable_fallback=0, disabled_optimizers=disabled
            )
        except Exception as error:  # ONNX Runtime's exceptions share no narrower class.
            raise self._translated(error) from error
        if device != "cpu" and self._session.get_providers()[0] != CUDA:
            missing = LIBRARY_FAILURE.search(printed.getvalue())
            raise GraphError(missing[0] if missing else "the CUDA libraries could not be loaded")

    def run(self, feed: dict[str, Array]) -> Array:
        if self._bags:
            feed = feed | {bag.result: bag.sums(feed) for bag in self._bags}
        try:
            probabilities: Array = self._session.run(["probabilities"], feed, self._run_options)[0]
        except Exception as error:
            raise self._translated(error) from error
        return probabilities

    def _translated(self, error: Exception) -> Exception:
        if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
            return MemoryError(f"{self.device} is out of memory")
        return GraphError(cause_of(error))


def cause_of(error: Exception) -> str:
    """ONNX Runtime's messages open with a long C++ signature, and the cause comes last."""
    message = " ".join(str(error).split())
    if failure := LIBRARY_FAILURE.search(message):
        return failure[0].rstrip(". ")
    return first_sentence(error) if len(message) <= 200 else f"...{message[-200:].rstrip('.')}"


def open_sessions(
    content: Content, device: str, prefers_gpu: bool, warm_up: Callable[[Session], object]
) -> list[Session]:
    """Load and try a graph on each device. Only `auto` falls back to the CPU, with a warning."""

    def open_and_try(name: str) -> Session:
        session = Session(content, name)
        warm_up(session)  # A missing cuDNN shows only when the graph first runs.
        return session

    check_device_name(device)
    if device == "cpu" or (device == "auto" and not prefers_gpu):
        return [open_and_try("cpu")]
    visible = count_gpus()
    if not visible and (failure := _ask_driver()[1]):
        problem = f"NVIDIA's driver did not start ({failure}); check nvidia-smi"
    elif device != "auto" and int(device.partition(":")[2] or 0) >= visible:
        problem = (
            f"Cannot use {device}, because NVIDIA's driver shows {visible} GPUs; "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    elif not visible:
        return [open_and_try("cpu")]
    else:
        names = [device] if ":" in device else [f"cuda:{number}" for number in range(visible)]
        try:
            return [open_and_try(name) for name in names]
        except (ImportError, ScoreError):  # The tokenizer failed, as it would on the CPU.
            raise
        except WrongResults as error:
            problem = f"{error}; check the driver and the CUDA libraries"
        except Exception as error:
            cause = str(error) if isinstance(error, GraphError) else cause_of(error)
            problem = f"There is a GPU, but CUDA did not start ({cause}); {_remedy(cause)}"
    if device != "auto":
        raise ScoreError(f"{problem}, or use --device cpu.")
    log.warning("%s. Using the CPU.", problem)
    return [open_and_try("cpu")]


def _remedy(cause: str) -> str:
    if OUT_OF_MEMORY.search(cause):
        return "free some of its memory"
    return "update NVIDIA's driver" if "driver" in cause.lower() else "install the 'cuda' extra"


def check_device_name(device: str) -> None:
    if not (isinstance(device, str) and DEVICE_NAME.fullmatch(device)):
        raise UsageError(f"There is no device {device!r}; use auto, cpu, cuda or cuda:N.")


def count_gpus() -> int:
    """Ask the driver: ONNX Runtime lists CUDA as available whether or not there is a GPU."""
    return _ask_driver()[0]


def _ask_driver() -> tuple[int, str | None]:
    """Return the number of GPUs, and the driver's error if it is installed but does not work."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0, None
    count = ctypes.c_int(0)
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status in (0, NO_DEVICE, STUB_DRIVER):
        return count.value, None
    description = ctypes.c_char_p()
    driver.cuGetErrorString(status, ctypes.byref(description))
    return 0, f"error {status}: {(description.value or b'unknown').decode()}"
