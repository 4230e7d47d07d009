"""Does what pretrain_gpt.py does before it needs a GPU. With the local layers, that includes building the model."""

import os
import random
import re
import shlex
import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any
from unittest import mock

from jobs import Case, exports, pretend_ranks

MODELS = shlex.split(
    "gpt2-xl llama-3.1-8b llama-3.2-1b llama-3-70b mistral-7b qwen2.5-7b qwen3-8b gemma-3-4b mixtral-8x7b "
    "gpt-oss-20b qwen3.5-27b"
)
# With fewer experts, these are built much sooner.
SPARSE = shlex.split("qwen3-30b-a3b deepseek-v2-lite deepseek-v3 deepseek-v3.2 glm-4.5-air glm-5 qwen3-next-80b-a3b")
SHAPES = [
    "mixtral-8x7b --top-k 1",
    "gpt2 --activation relu2",
    "llama-2-7b --no-gated-mlp",
    *(f"{model} --experts 16 --layers 24" for model in SPARSE),
]
JOBS = [[f"--model {model}" for model in (*MODELS, *SHAPES)]]
LAYOUTS = [
    ["", "--tp 2", "--tp 2 --sequence-parallel", "--tp 4 --sequence-parallel", "--tp 8 --sequence-parallel --etp 1"],
    ["", "", "--pp 2", "--pp 4", "--pp 2 --vpp 2", "--pp 4 --vpp 3"],
    ["", "", "", "--cp 2"],
    ["", "--ep 2", "--ep 8"],
    ["", "--zero-stage 1", "--zero-stage 1 --overlap", "--overlap"],
]
FEATURES = [
    ["--dtype fp8", "--dtype mxfp8", "--dtype nvfp4", "--dtype fp16", "--dtype fp32"],
    ["--recompute selective", "--recompute full", "--recompute moe"],
    ["--dispatcher deepep", "--dispatcher hybridep", "--dispatcher allgather"],
    ["--kernels basic"],
    ["--mtp-layers 1", "--mtp-layers 2"],
    ["--ep-overlap"],
    ["--cuda-graphs"],
    ["--offload optimizer", "--optimizer sgd", "--optimizer muon", "--shard-group 4"],
    ["--attention-kernel flash2", "--attention-kernel flash3", "--attention-kernel cudnn", "--no-flash-attention"],
    ["--set moe_expert_capacity_factor=1.25", "--set cp_comm_type=a2a", "--set cross_entropy_fusion_impl=te"],
    ["--set fp8_recipe=delayed", "--set fp8_recipe=blockwise", "--set use_precision_aware_optimizer=true"],
]
# What the script's header asks the user to add.
ADDED = "--tokenizer-type NullTokenizer --mock-data --train-iters 10 --lr 1e-4 --eval-iters 0 --eval-interval 100"

ANSWERS = {"is_te_min_version": True, "get_device_arch_version": 9, "_validate_dsa_kernel_backend_dependencies": None}


def fused_adam(
    master_weight_dtype: None, exp_avg_dtype: None, exp_avg_sq_dtype: None, use_decoupled_grad: None
) -> None:
    """Megatron looks for these arguments in Transformer Engine's."""


@cache
def megatron() -> tuple[Any, Any]:
    """Its two modules for arguments. They are told that there is a Hopper GPU, and a new Transformer Engine."""
    vars(import_module("torch.jit")).setdefault("script", lambda function: function)  # PyTorch 2.16 has dropped it.
    modules = import_module("megatron.training.arguments"), import_module("megatron.training.argument_utils")
    for name, module in list(sys.modules.items()):
        if name.startswith("megatron."):
            for answer, value in ANSWERS.items():
                if answer in vars(module):
                    setattr(module, answer, mock.Mock(return_value=value))
    return modules


def build_model(args: Any, config: Any, rank: int) -> None:
    pretend_ranks(args.world_size, rank)
    state = import_module("megatron.core.parallel_state")
    state.destroy_model_parallel()
    state.initialize_model_parallel(
        args.tensor_model_parallel_size,
        args.pipeline_model_parallel_size,
        args.virtual_pipeline_model_parallel_size,
        expert_model_parallel_size=args.expert_model_parallel_size,
        expert_tensor_parallel_size=args.expert_tensor_parallel_size,
        create_gloo_process_groups=False,
    )
    config.transformer.perform_initialization = False
    groups = import_module("megatron.core.process_groups_config").ProcessGroupCollection.use_mpu_process_groups()
    builder = import_module("megatron.training.models.gpt").GPTModelBuilder(config)
    chunks = args.virtual_pipeline_model_parallel_size
    with (
        mock.patch.multiple("torch.cuda", current_device=lambda: "meta", Stream=mock.Mock()),
        mock.patch("torch.Tensor.cuda", lambda tensor: tensor),
        import_module("torch").device("meta"),
    ):
        builder.build_model(groups, vp_stage=(chunks - 1 if rank > 0 else 0) if chunks else None)


def load(script: str, gpus: int) -> Any:
    """Gives the model's config."""
    arguments, utilities = megatron()
    flags = shlex.split(" ".join(line for line in script.splitlines() if line.startswith("  --")))
    environment = {"WORLD_SIZE": str(gpus), **dict(re.findall(r"^export (\w+)=(\w+)$", script, re.MULTILINE))}
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)),
        mock.patch("sys.argv", ["pretrain_gpt.py", *flags, *ADDED.split()]),
    ):
        args = arguments.parse_args()
        arguments.validate_args(args)
        local = args.transformer_impl == "local"
        rotary = "megatron.core.models.common.embeddings.rope_utils.fused_apply_rotary_pos_emb"
        with mock.patch(rotary, None if local else mock.Mock()):
            config = utilities.gpt_config_from_args(args)
        with mock.patch.dict(sys.modules, {"transformer_engine.pytorch.optimizers": mock.Mock(FusedAdam=fused_adam)}):
            utilities.pretrain_cfg_container_from_args(args, config)
        needs_apex = args.sequence_parallel and args.normalization == "LayerNorm"
        if local and not needs_apex and args.moe_token_dispatcher_type != "flex" and args.cuda_graph_impl == "none":
            for rank in (0, gpus - 1):
                build_model(args, config, rank)
    return config


def cases(rng: random.Random) -> Iterator[Case]:
    for export in exports(rng, "megatron", JOBS, LAYOUTS, FEATURES):
        yield Case(export.command, partial(load, export.text, export.gpus))
