"""One rank of a small Llama under DDP.

For each line of JSON that it reads, it trains some steps under PyTorch's profiler, and writes the trace.
"""

import gc
import json
import sys
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import profile, schedule
from torch.utils.data import DataLoader, Dataset
from transformers import AutoConfig, AutoModelForCausalLM

SHAPE = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 352, "num_hidden_layers": 2}
SEQ_LEN, MICRO_BATCH = 128, 4
WARMUPS, STEPS = 2, 10


class Sequences(Dataset[torch.Tensor]):
    def __init__(self, read_s: float) -> None:
        self.read_s = read_s

    def __len__(self) -> int:
        return MICRO_BATCH * (WARMUPS + STEPS)

    def __getitem__(self, index: int) -> torch.Tensor:
        if self.read_s > 0:
            time.sleep(self.read_s)
        return torch.randint(SHAPE["vocab_size"], (SEQ_LEN,))


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    config = AutoConfig.for_model("llama", **SHAPE, num_attention_heads=4, use_cache=False)
    model = DistributedDataParallel(AutoModelForCausalLM.from_config(config), bucket_cap_mb=1)
    optimizer = torch.optim.AdamW(model.parameters())
    gc.freeze()
    gc.disable()  # A full collection would be a fault of its own, a pause of several steps.
    print("ready", flush=True)
    for line in sys.stdin:
        order = json.loads(line)
        batches = DataLoader(Sequences(order["load_s"][rank] / MICRO_BATCH), MICRO_BATCH)
        steps = schedule(wait=0, warmup=WARMUPS, active=STEPS, repeat=1)
        with profile(schedule=steps, record_shapes=True) as profiler:
            for tokens in batches:
                model(input_ids=tokens, labels=tokens).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                profiler.step()
        print("trained", flush=True)
        profiler.export_chrome_trace(f"{order['folder']}/rank{rank}.json")
        gc.collect()
        print("written", flush=True)


if __name__ == "__main__":
    main()
