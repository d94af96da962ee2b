"""torch's global settings, and finding out whether a GPU can be used."""

import contextlib
import socket
from collections.abc import Iterator

import torch


class UnusableGpu(RuntimeError):
    """A GPU was granted, and torch cannot compute on it."""


def avoid_compiled_kernels() -> None:
    """On CUDA, torch hands some matrix products to Triton, which needs a C compiler that a node may lack.

    The variable TORCH_DISABLE_NATIVE_JIT does the same, but only before torch is imported.
    """
    torch.backends.python_native.triton.enabled = False  # type: ignore[attr-defined]


@contextlib.contextmanager
def outside_inference_mode() -> Iterator[None]:
    """With gradients on. `inference_mode(False)` alone also turns on autograd's threads for each device."""
    threaded = torch.autograd.is_multithreading_enabled()
    with torch.inference_mode(False), torch.autograd.set_multithreading_enabled(threaded):
        yield


def checked_gpu() -> torch.device:
    """The current GPU, once it has run a kernel: `is_available` is true on cards too old for this torch."""
    try:
        device = torch.device("cuda", torch.cuda.current_device())
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        if "out of memory" in str(error):
            raise torch.OutOfMemoryError(str(error)) from None
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UnusableGpu(
            f"The node {socket.gethostname()} granted a GPU that torch cannot use: {cause}."
        ) from None
    return device
