"""Gives ds_config.json to DeepSpeed's config class, which also checks the batch against the ranks."""

import json
import random
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from unittest import mock

from jobs import Case, Export, exports

JOBS = [[f"--framework deepspeed --model {model}" for model in ("llama-3.1-8b", "qwen2.5-1.5b", "mixtral-8x7b")]]
LAYOUTS = [[f"--zero-stage {stage}" for stage in (0, 1, 2, 3, 3)], ["", "--micro-batch 2"], ["", "", "--cp 2"]]
FEATURES = [
    ["--dtype fp16", "--dtype fp32", "--dtype fp8"],
    ["--offload optimizer", "--offload parameters"],
    ["--shard-group 4", "--set zero_hpz_partition_size=8"],
    ["--recompute full", "--no-overlap"],
    ["--lora-rank 8", "--lora-rank 8 --storage-dtype nf4"],
    ["--optimizer muon", "--optimizer sgd", "--optimizer adam-8bit"],
    ["--set reduce_bucket_size=5e7", "--set stage3_prefetch_bucket_size=1e7", "--set gradient_clipping=0"],
]


def load(export: Export) -> None:
    stated = json.loads(export.text)
    module = import_module("deepspeed.runtime.config")
    with mock.patch.multiple(module.dist, get_rank=lambda: 0, get_world_size=lambda: export.gpus):
        config = module.DeepSpeedConfig(stated)
    # Its default has changed between versions.
    assert config.gradient_clipping == stated["gradient_clipping"]


def cases(rng: random.Random) -> Iterator[Case]:
    for export in exports(rng, "deepspeed", JOBS, LAYOUTS, FEATURES):
        yield Case(export.command, partial(load, export))
