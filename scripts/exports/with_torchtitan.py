"""Loads a config as torchtitan's trainer does, and checks its degrees against the ranks."""

import random
import shlex
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from jobs import Case, Export, exports

MODELS = shlex.split("llama-3.1-8b llama-3.1-70b qwen3-0.6b qwen3-8b qwen3-30b-a3b deepseek-v2-lite gpt-oss-20b")
JOBS = [[f"--framework torchtitan --model {model}" for model in MODELS]]
SCHEDULES = shlex.split("gpipe 1f1b interleaved interleaved-zero-bubble zbv dualpipev")
LAYOUTS = [
    ["", "--tp 2", "--tp 4", "--tp 2 --no-sequence-parallel"],
    ["", "", "", *(f"--pp 2 --schedule {schedule}" for schedule in SCHEDULES)],
    ["", "", "--cp 2"],
    ["", "--ep 2", "--ep 8"],
    ["", "--zero-stage 2", "--zero-stage 3", "--shard-group 4"],
]
FEATURES = [
    ["--dtype fp8", "--dtype fp32", "--storage-dtype bf16"],
    ["--recompute selective-op", "--recompute full"],
    ["--dispatcher deepep", "--dispatcher hybridep"],
    ["--kernels basic"],
    ["--lora-rank 8", "--lora-rank 16 --lora-targets all-linear"],
    ["--ep-overlap", "--cuda-graphs"],
    ["--offload parameters"],
    ["--set enable_async_tensor_parallel=true", "--set loss=CrossEntropyLoss"],
]


class AbsentKernels:
    """Stands for GPU kernels that the model files import, and that are newer than any attn-gym that installs."""

    def find_spec(self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None) -> ModuleSpec | None:
        loader: Any = self
        return (
            ModuleSpec(name, loader, is_package=True) if name.startswith("attn_gym") and "warpdrive" in name else None
        )

    def create_module(self, spec: ModuleSpec) -> Any:
        return mock.MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, _module: ModuleType) -> None:
        pass


def load_toml(export: Export) -> None:
    Path("job.toml").write_text(export.text)
    config = import_module("torchtitan.config").ConfigManager().parse_args(["--job.config_file", "job.toml"])
    degrees = config.parallelism
    dims = import_module("torchtitan.distributed").ParallelDims(
        dp_replicate=degrees.data_parallel_replicate_degree,
        dp_shard=degrees.data_parallel_shard_degree,
        cp=degrees.context_parallel_degree,
        tp=degrees.tensor_parallel_degree,
        pp=degrees.pipeline_parallel_degree,
        ep=degrees.expert_parallel_degree,
        etp=degrees.expert_tensor_parallel_degree,
        world_size=export.gpus,
    )
    assert (
        config.training.global_batch_size % (config.training.local_batch_size * dims.dp_replicate * dims.dp_shard) == 0
    )
    spec = import_module("torchtitan.protocols.train_spec").get_train_spec(config.model.name)
    assert dims.pp == 1 or spec.pipelining_fn is not None, "its trainer has no pipeline for this model"
    import_module("copy").deepcopy(spec.model_args[config.model.flavor]).update_from_config(config)


def load_recipe(export: Export) -> None:
    Path("recipe.py").write_text(export.text)
    sys.modules.pop("recipe", None)
    invalidate_caches()
    config = import_module("torchtitan.config.loader").ConfigLoader().load(["--module", "recipe", "--config", "job"])
    mesh = import_module("torchtitan.distributed.parallelism_context")
    mesh.ParallelismContext.from_config(config.parallelism, mesh.DistributedTopology(export.gpus), dump_folder=".")


def toml_cases(rng: random.Random) -> Iterator[Case]:
    sys.path.insert(0, f"{sys.prefix}/torchtitan-0.2")
    jobs = [[*JOBS[0], "--framework torchtitan --model llama-4-scout", "--framework fsdp2 --model llama-3.1-8b"]]
    for export in exports(rng, "torchtitan", jobs, LAYOUTS, [*FEATURES, ["--dtype mxfp8"]]):
        yield Case(export.command, partial(load_toml, export))


def recipe_cases(rng: random.Random) -> Iterator[Case]:
    sys.path.insert(0, ".")
    sys.meta_path.insert(0, AbsentKernels())
    import_module("torchtitan.trainer")
    sys.dont_write_bytecode = True
    for export in exports(rng, "torchtitan-recipe", JOBS, LAYOUTS, FEATURES):
        yield Case(export.command, partial(load_recipe, export))
