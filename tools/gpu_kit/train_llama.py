"""`train_llama.py DEVICE SHAPE JOB` trains a Llama for a few steps, and prints what it measured as JSON.

SHAPE is the `shape` of `tutti inspect`, and JOB the `job` of `tutti predict`, both as JSON.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Mapping
from typing import Any

import torch
from llama import Llama, Shape, add_adapters
from torch.profiler import ProfilerActivity, profile

WARMUPS, STEPS = 3, 5


class Training:
    def __init__(self, device: str, shape: Shape, job: Mapping[str, Any]) -> None:
        torch.manual_seed(0)
        self.device = device
        self.autocast = job.get("storage_dtype", "fp32") == "fp32"
        with torch.device(device):
            self.model = Llama(shape).to(torch.float32 if self.autocast else torch.bfloat16)
            if "lora_rank" in job:
                add_adapters(self.model, job["lora_rank"])
            self.tokens = torch.randint(shape["vocab"], (job["micro_batch"], job["seq_len"]))
        self.trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, lr=1e-4)

    def step(self) -> tuple[float, float]:
        """Its seconds and its loss."""
        start = time.perf_counter()
        with torch.autocast(self.device, torch.bfloat16, enabled=self.autocast):
            loss = self.model(self.tokens)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        value = loss.item()  # This waits for the device.
        return time.perf_counter() - start, value


def peak_host_bytes(shape: Shape, job: Mapping[str, Any]) -> int:
    """The CPU's allocator keeps no count, so the profiler follows a training of its own from the start."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        training = Training("cpu", shape, job)
        training.step()
        training.step()
    assert profiler.profiler is not None and profiler.profiler.kineto_results is not None
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return int(max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]")))


def main() -> None:
    device, shape, job = sys.argv[1], json.loads(sys.argv[2]), json.loads(sys.argv[3])
    training = Training(device, shape, job)
    _, first_loss = [training.step() for _ in range(WARMUPS)][0]
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()  # The model was made in fp32.
    seconds, losses = zip(*(training.step() for _ in range(STEPS)), strict=True)
    peak_bytes = torch.cuda.max_memory_allocated() if device == "cuda" else peak_host_bytes(shape, job)
    measured = {
        "parameters": sum(weight.numel() for name, weight in training.model.named_parameters() if "lora_" not in name),
        "trained_parameters": sum(weight.numel() for weight in training.trained),
        "step_time_s": statistics.median(seconds),
        "peak_memory_gib": peak_bytes / 2**30,
        "first_loss": first_loss,
        "last_loss": losses[-1],
    }
    print(json.dumps(measured))


if __name__ == "__main__":
    main()
