"""`describe_machine.py DEVICE` prints as JSON the facts of the machine, and where the libraries of PyTorch are."""

import ctypes
import json
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

import torch
from torch.cuda import nccl


def mapped_files() -> list[tuple[range, Path]]:
    lines = re.findall(r"^(\w+)-(\w+) [^/\n]*(/.*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    return [(range(int(start, 16), int(end, 16)), Path(path)) for start, end, path in lines]


def of_gpu() -> tuple[dict[str, Any], dict[str, str]]:
    if torch.version.cuda is None or not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no NVIDIA GPU")
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    facts = {
        "device": torch.cuda.get_device_name(),
        "memory_gib": total_bytes / 2**30,
        "free_memory_gib": free_bytes / 2**30,
        "cuda": torch.version.cuda,
        "nccl": ".".join(map(str, nccl.version())),
    }
    folders = set()
    for _, path in mapped_files():
        if path.name.startswith(("libcudart.so", "libcublas.so", "libnccl.so")):
            folders.add(str(path.parent))
        if path.name.startswith("libcuda.so."):
            facts["driver"] = path.name.removeprefix("libcuda.so.")
    return facts, {"LD_LIBRARY_PATH": ":".join(sorted(folders))}


def of_cpu() -> tuple[dict[str, Any], dict[str, str]]:
    gemm = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so")).sgemm_
    address = ctypes.cast(gemm, ctypes.c_void_p).value
    blas = next(path for addresses, path in mapped_files() if address in addresses)
    return {"device": "the CPU"}, {"TUTTI_BLAS": str(blas)}


if __name__ == "__main__":
    facts, variables = of_gpu() if sys.argv[1] == "cuda" else of_cpu()
    facts |= {
        "cores": len(os.sched_getaffinity(0)),
        "libc": " ".join(platform.libc_ver()),
        "python": platform.python_version(),
        "pytorch": torch.__version__,
    }
    print(json.dumps({"facts": facts, "variables": variables}))
