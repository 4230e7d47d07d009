"""Holds Megatron's model to the config that Transformers makes, and gives its Trainer the scripts that plans change."""

import json
import random
import shlex
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import with_megatron
from jobs import Case, exported

FAMILIES = shlex.split(
    "llama mistral mixtral qwen2 qwen3 qwen3_moe qwen2_moe deepseek_v2 deepseek_v3 glm4_moe gpt_oss qwen3_next "
    "smollm3 arcee ernie4_5 seed_oss starcoder2 nemotron"
)
SCALINGS: list[dict[str, object]] = [
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    {"rope_type": "yarn", "factor": 4.0},
    {"rope_type": "linear", "factor": 2.0},
]
ACTIVATIONS = {"silu": "silu", "relu2": "squared_relu", "gelu_pytorch_tanh": "gelu"}
TRAINER = """torchrun --nproc_per_node 8 train.py --model_name_or_path {model} --model_max_length 2048 \\
  --output_dir out --bf16 True --per_device_train_batch_size 1 --gradient_accumulation_steps 8 {sharding}
"""


def compare(script: str, config: Any) -> None:
    model = with_megatron.load(script, 1)
    layers = model.transformer
    rope = config.rope_parameters
    latent = layers.multi_latent_attention
    scaling = (
        ("yarn", layers.rotary_scaling_factor) if latent and layers.rope_type == "yarn"
        else ("yarn", layers.yarn_rotary_scaling_factor) if model.position_embedding_type == "yarn"
        else ("llama3", model.rope_scaling_factor) if model.rope_scaling
        else ("linear", model.seq_len_interpolation_factor) if model.seq_len_interpolation_factor
        else ("default", None)
    )  # fmt: skip
    epsilon = next(getattr(config, key) for key in ("rms_norm_eps", "norm_eps", "norm_epsilon") if hasattr(config, key))
    activation = "quick_gelu" if config.model_type == "gpt_oss" else ACTIVATIONS[config.hidden_act]
    pairs = [
        (layers.rotary_base if latent else model.rotary_base, rope["rope_theta"]),
        (scaling, (rope["rope_type"], rope.get("factor"))),
        (layers.layernorm_epsilon, epsilon),
        (layers.activation_func.__name__, activation),
        (layers.activation_func_clamp_value, getattr(config, "swiglu_limit", None)),
        (layers.moe_router_topk_scaling_factor or 1, getattr(config, "routed_scaling_factor", 1)),
        (layers.moe_router_pre_softmax, not getattr(config, "norm_topk_prob", True)),
    ]
    for ours, theirs in pairs:
        assert ours == theirs, f"Megatron has {ours}, and Transformers {theirs}"


def model_case(rng: random.Random) -> Case | None:
    """The file states only some keys, so that tutti's defaults for the family are checked too."""
    family = rng.choice(FAMILIES)
    stated: dict[str, Any] = {"num_key_value_heads": 4} if family == "nemotron" else {}
    if family == "deepseek_v2":
        stated["num_experts_per_tok"] = 6
    if rng.random() < 0.5:
        stated["rope_theta"] = rng.choice([5e4, 1e7])
        stated["rope_scaling"] = {**rng.choice(SCALINGS), "original_max_position_embeddings": 8192}
    Path("config.json").write_text(json.dumps({"model_type": family, **stated}))
    config = import_module("transformers").AutoConfig.from_pretrained("config.json")
    command = "workload --model config.json --seq-len 1024 --to megatron"
    script = exported(command)
    if script is None or "another model" in script:
        return None
    return Case(f"{command}, with {family} {stated}", partial(compare, script, config))


def parse_for_trainer(script: str) -> None:
    transformers = import_module("transformers")
    flags = shlex.split(script.replace("\\\n", " ").split("train.py")[1], comments=True)
    parser = transformers.HfArgumentParser(transformers.TrainingArguments)
    _, unknown = parser.parse_args_into_dataclasses([*flags, "--use_cpu", "True"], return_remaining_strings=True)
    assert unknown[::2] == ["--model_name_or_path", "--model_max_length"], f"it does not know {unknown}"


def trainer_case(rng: random.Random) -> Case | None:
    model = rng.choice(["Qwen/Qwen2.5-1.5B", "meta-llama/Llama-3.1-8B", "Qwen/Qwen3-14B"])
    Path("train.sh").write_text(TRAINER.format(model=model, sharding=rng.choice(["", "--gradient_checkpointing True"])))
    framework = rng.choice(["all", "ddp", "deepspeed", "fsdp1", "fsdp2"])
    command = f"plan --from train.sh --cluster {rng.choice(['h100', 'h200'])} --framework {framework} --to config"
    script = exported(command)
    return None if script is None else Case(f"{command}, with {model}", partial(parse_for_trainer, script))


def cases(rng: random.Random) -> Iterator[Case]:
    for _ in range(1000):
        if case := (trainer_case if rng.random() < 0.25 else model_case)(rng):
            yield case
