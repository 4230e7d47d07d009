"""One rank of the real training of the config.json that it is given.

For each line of JSON that it reads, it trains a setting and prints the step times.
"""

import gc
import json
import sys
import time

import torch
import torch.distributed as dist
from settings import RANKS, Setting
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoConfig, AutoModelForCausalLM, PretrainedConfig


def distributed_llama(config: PretrainedConfig, setting: Setting) -> torch.nn.Module:
    model: torch.nn.Module = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    if setting.framework == "ddp":
        return DistributedDataParallel(model, bucket_cap_mb=setting.bucket_cap_mb or None)
    mesh = init_device_mesh("cpu", (RANKS,))
    for layer in model.get_submodule("model.layers").children():
        fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)
    return model


def step_times(config: PretrainedConfig, setting: Setting, warmups: int, steps: int) -> list[float]:
    """Each from a barrier to the slower rank's end, as `tutti replay` takes them."""
    model = distributed_llama(config, setting)
    optimizer = torch.optim.AdamW(model.parameters())
    times = torch.zeros(warmups + steps, dtype=torch.float64)
    for step in range(warmups + steps):
        tokens = torch.randint(config.vocab_size, (setting.micro_batch, setting.seq_len))
        dist.barrier()
        start = time.perf_counter()
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        times[step] = time.perf_counter() - start
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return times[warmups:].tolist()


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    config = AutoConfig.from_pretrained(sys.argv[1], use_cache=False)
    distributed_llama(config, Setting("fsdp2", 0, 1, 1))  # Transformers imports a model's code on first use.
    print("ready", flush=True)
    for line in sys.stdin:
        order = json.loads(line)
        times = step_times(config, Setting(**order["setting"]), order["warmups"], order["steps"])
        gc.collect()
        print(json.dumps(times), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
