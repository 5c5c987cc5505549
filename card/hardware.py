"""What this machine computes with, and in which number type."""

import ctypes
import os
import platform
import shutil
import sys
import time
from collections.abc import Callable

import torch

from card.errors import UserError


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_named(name: str) -> torch.device:
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if ("cuda:0" if str(name) == "cuda" else str(name)) not in present:
        raise UserError(f"There is no device {name!r} here. Use {' or '.join(present)}.")
    return torch.device(name)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bf16 only where the hardware multiplies it: emulated, it is up to 100 times slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


def matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The best FLOP/s of large products, over the libraries that PyTorch has here."""
    products: list[Callable[..., torch.Tensor]] = [torch.mm]
    if device.type == "cpu" and dtype == torch.float32 and torch.backends.mkldnn.is_available():
        products.append(lambda a, b: torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], ""))
    size, repeats = (1024, 1) if device.type == "cpu" else (8192, 8)
    matrix, rates = torch.randn(size, size, device=device).to(dtype), []
    for product in products * 8:
        started = time.perf_counter()
        [product(matrix, matrix) for _ in range(repeats)][-1][0, 0].item()
        rates.append(2 * size**3 * repeats / (time.perf_counter() - started))
    return max(rates)


def can_compile() -> bool:
    """Whether the C++ compiler that PyTorch's code generator calls is installed."""
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")) is not None


def release_freed_memory() -> None:
    """Packing weights leaves holes in glibc's heap, which would otherwise stay resident."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Stop glibc returning each large tensor to the kernel, which then faults it in again on every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in trim_threshold, mmap_threshold:
            ctypes.CDLL(None).mallopt(option, 2**30)
