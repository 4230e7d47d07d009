"""Times the kernels that tutti's own device lacks. `tutti calibrate --profile` runs `main` in a process of its own."""

import importlib
import itertools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

Shape = Mapping[str, Any]  # A kernel, as a workload file spells it.
Run = Callable[[], object]

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.float8_e4m3fn}
_KERNEL_SECONDS = 0.05
_SAMPLES = 5
_BEYOND_CACHES = 256 << 20
_MOST_COPIES = 16


def _noise(device: str, dtype: str, *shape: int) -> torch.Tensor:
    """A GPU multiplies zeros at a higher clock than real data."""
    drawn = torch.bfloat16 if dtype == "fp8" else _DTYPES[dtype]
    return torch.randn(shape, device=device, dtype=drawn).to(_DTYPES[dtype])


def _nvfp4_operand(device: str, rows: int, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Two values in a byte, and a scale for each 16. The scales come in tiles of 128 x 4."""
    values = torch.randint(256, (rows, k // 2), device=device, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    return values, _noise(device, "fp8", 128 * math.ceil(rows / 128) * 4 * math.ceil(k / 64))


def matmul(
    device: str,
    m: int,
    n: int,
    k: int,
    batch: int,
    dtype: str,
    accumulate: bool = False,
    grouped: bool = False,
    nvfp4: bool = False,
) -> Run:
    if nvfp4:
        packed = [(*_nvfp4_operand(device, m, k), *_nvfp4_operand(device, n, k)) for _ in range(batch)]
        return lambda: [torch._scaled_mm(a, b.T, of_a, of_b, out_dtype=torch.bfloat16) for a, of_a, b, of_b in packed]
    left, right = _noise(device, dtype, batch, m, k), _noise(device, dtype, batch, n, k).mT
    pairs = list(zip(left, right, strict=True)) if accumulate or dtype == "fp8" else []
    if dtype == "fp8":
        one = torch.ones((), device=device)
        wide = torch.float32 if accumulate else torch.bfloat16
        return lambda: [torch._scaled_mm(a, b, one, one, out_dtype=wide) for a, b in pairs]
    if accumulate:
        sums = list(torch.zeros(batch, m, n, device=device))
        if device == "cuda" and dtype != "fp32":
            add = partial(torch.addmm, out_dtype=torch.float32)
            return lambda: [add(total, a, b, out=total) for total, (a, b) in zip(sums, pairs, strict=True)]
        if dtype == "fp32":
            return lambda: [total.addmm_(a, b) for total, (a, b) in zip(sums, pairs, strict=True)]
        return lambda: [total.add_(a @ b) for total, (a, b) in zip(sums, pairs, strict=True)]
    if grouped:
        ends = m * torch.arange(1, batch + 1, device=device, dtype=torch.int32)
        return partial(torch._grouped_mm, left.flatten(0, 1), right, ends)
    return partial(torch.matmul, left, right)


def _attend(library: str, causal: bool, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """The tensors are batch, tokens, heads, width."""
    if library == "flash3":
        result = importlib.import_module("flash_attn_interface").flash_attn_func(query, key, value, causal=causal)
        output: torch.Tensor = result[0] if isinstance(result, tuple) else result
        return output
    # What flash attention cannot take, such as fp32, goes to the kernel that SDPA would choose next.
    fallback = SDPBackend.EFFICIENT_ATTENTION if query.is_cuda else SDPBackend.MATH
    backends = [SDPBackend.CUDNN_ATTENTION] if library == "cudnn" else [SDPBackend.FLASH_ATTENTION, fallback]
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    with sdpa_kernel(backends):
        return scaled_dot_product_attention(query, key, value, is_causal=causal)


def attention(
    device: str,
    heads: int,
    queries: int,
    keys: int,
    qk_dim: int,
    v_dim: int,
    visible: float,
    backward: bool,
    dtype: str,
    library: str,
) -> Run:
    """A mask that is not causal is timed as no mask on as many keys as a query sees."""
    causal = visible == 0.5 and queries == keys
    seen = keys if causal else math.ceil(keys * visible)
    sizes = (queries, qk_dim), (seen, qk_dim), (seen, v_dim)
    inputs = [_noise(device, dtype, 1, tokens, heads, width).requires_grad_() for tokens, width in sizes]
    if not backward:
        return partial(_attend, library, causal, *inputs)
    output = _attend(library, causal, *inputs)
    return partial(torch.autograd.grad, output, inputs, torch.randn_like(output), retain_graph=True)


def _seconds_of_runs(device: str, run: Run, runs: int) -> float:
    if device == "cpu":
        began = time.perf_counter()
        for _ in range(runs):
            run()
        return (time.perf_counter() - began) / runs
    # The GPU is held until the host has queued the runs, so that small kernels do not wait for their launch.
    cycles_for_launch = 500_000
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(runs * cycles_for_launch)
    start.record()
    for _ in range(runs):
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / runs


def _median_seconds(device: str, make: Callable[[], Run], operand_bytes: int) -> float:
    """Copies of the operands take turns, since in training a kernel does not find its own in a cache."""
    first = make()
    _seconds_of_runs(device, first, 1)  # Libraries choose and load their kernel in the first run.
    once = max(_seconds_of_runs(device, first, 1), 1e-9)
    runs = max(1, min(int(_KERNEL_SECONDS / _SAMPLES / once), 128))
    copies = min(_BEYOND_CACHES // max(operand_bytes, 1), _MOST_COPIES, runs * _SAMPLES)
    turns = itertools.cycle([*(make() for _ in range(copies - 1)), first])
    samples = 3 if once > _KERNEL_SECONDS / 2 else _SAMPLES
    return statistics.median(_seconds_of_runs(device, lambda: next(turns)(), runs) for _ in range(samples))


def time_kernel(device: str, kernel: Shape) -> dict[str, float | str]:
    """Its `seconds`, or what this machine `lacks` to run it. Attention that names no library takes the fastest."""
    shape = {name: value for name, value in kernel.items() if name != "op"}
    if kernel["op"] == "matmul":
        elements = shape["batch"] * (shape["m"] + shape["n"]) * shape["k"]
        makers = [partial(matmul, device, **shape)]
    else:
        elements = shape["heads"] * (shape["queries"] + shape["keys"]) * (shape["qk_dim"] + shape["v_dim"])
        libraries = ["cudnn", "flash3", "flash2"] if device == "cuda" else ["flash2"]
        named = [shape.pop("library")] if "library" in shape else libraries
        makers = [partial(attention, device, library=library, **shape) for library in named]
    times, lack = [], ""
    for make in makers:
        try:
            times.append(_median_seconds(device, make, elements * _DTYPES[shape["dtype"]].itemsize))
        except (AttributeError, ImportError, KeyError, RuntimeError, TypeError, ValueError) as error:
            lack = f"{type(error).__name__}: {error}".splitlines()[0]
    return {"seconds": min(times)} if times else {"lacks": lack}


def main() -> None:
    """Takes the device as its argument and a list of kernels as JSON, and prints a list with the answer for each."""
    device = sys.argv[1]
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no GPU")
    torch.manual_seed(0)
    torch.set_num_threads(1)  # A CPU rank of a cluster has one core.
    print(json.dumps([time_kernel(device, kernel) for kernel in json.load(sys.stdin)]))
