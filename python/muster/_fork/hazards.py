"""What a process may have started that does not survive a fork."""

from __future__ import annotations

import contextlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ctypes import CDLL
    from typing import Any

_CUDA_SUCCESS = 0
_CUDA_HINT = "as even torch.cuda.is_available() does, without PYTORCH_NVML_BASED_CUDA_CHECK=1"
_OMP_PAUSE_HARD = 2


def find() -> str | None:
    """Names something initialised here that would hang or fail in a fork. Initialises nothing."""
    checks = {
        f"CUDA ({_CUDA_HINT})": _has_cuda,
        "a TPU": _has_tpu,
        "torch_xla's runtime": _asks("_XLAC", "_xla_runtime_is_initialized"),
        "JAX's runtime": _asks("jax._src.xla_bridge", "backends_are_initialized"),
        "TensorFlow's runtime": _has_tensorflow,
        "a torch.distributed process group": _asks("torch.distributed", "is_initialized"),
    }
    return next((name for name, check in checks.items() if check()), None)


def stop_thread_pools() -> None:
    """Ends GNU OpenMP's threads, for which a fork would wait for ever. They return on demand."""
    for library in _loaded("libgomp"):
        if hasattr(library, "omp_pause_resource_all"):
            library.omp_pause_resource_all(_OMP_PAUSE_HARD)


def has_lasting_thread_pool() -> bool:
    """Whether GNU OpenMP is from before GCC 9, so that a fork is safe with one thread only."""
    return not all(hasattr(library, "omp_pause_resource_all") for library in _loaded("libgomp"))


def _asks(module: str, function: str) -> Any:
    return getattr(sys.modules.get(module), function, lambda: False)


def _has_cuda() -> bool:
    # Counting the devices succeeds only after cuInit, whichever library called that.
    for driver in _loaded("libcuda.so"):
        from ctypes import byref, c_int

        if driver.cuDeviceGetCount(byref(c_int())) == _CUDA_SUCCESS:
            return True
    return False


def _has_tpu() -> bool:
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith(("/dev/accel", "/dev/vfio/")):
                return True
    return False


def _has_tensorflow() -> bool:
    context = _asks("tensorflow.python.eager.context", "context_safe")()
    return bool(getattr(context, "_initialized", False))


def _loaded(prefix: str) -> list[CDLL]:
    """The libraries in this process whose file names begin so."""
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line.split(maxsplit=5)[-1].rstrip(b"\n")) for line in maps}
    libraries = []
    for path in paths:
        if os.path.basename(path).startswith(prefix):
            with contextlib.suppress(ImportError, OSError):
                from ctypes import CDLL

                libraries.append(CDLL(path, os.RTLD_NOLOAD))
    return libraries
