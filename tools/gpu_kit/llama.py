"""Llama and LoRA in plain PyTorch, with the operators that Transformers 5 and PEFT run, which tutti's prediction is of.

Parameters have Transformers' names. Keep each cast, and how long each tensor lives: the memory depends on them.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Shape = Mapping[str, Any]  # The `shape` of `tutti inspect`.
Rotation = tuple[Tensor, Tensor]

IGNORED_LABEL = -100


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, states: Tensor) -> Tensor:
        wide = states.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)
        return self.weight * wide.to(states.dtype)


def rotated(heads: Tensor, rotation: Rotation) -> Tensor:
    cos, sin = rotation
    half = heads.shape[-1] // 2
    return heads * cos + torch.cat((-heads[..., half:], heads[..., :half]), -1) * sin


class Attention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.head_dim = shape["head_dim"]
        self.q_proj = nn.Linear(shape["hidden"], shape["heads"] * self.head_dim, bias=False)
        self.k_proj = nn.Linear(shape["hidden"], shape["kv_heads"] * self.head_dim, bias=False)
        self.v_proj = nn.Linear(shape["hidden"], shape["kv_heads"] * self.head_dim, bias=False)
        self.o_proj = nn.Linear(shape["heads"] * self.head_dim, shape["hidden"], bias=False)

    def forward(self, states: Tensor, rotation: Rotation) -> Any:
        query, key, value = (
            linear(states).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for linear in (self.q_proj, self.k_proj, self.v_proj)
        )
        query, key = rotated(query, rotation), rotated(key, rotation)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        return self.o_proj(mixed.transpose(1, 2).contiguous().flatten(2))


class Mlp(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(shape["hidden"], shape["ffn"], bias=False)
        self.up_proj = nn.Linear(shape["hidden"], shape["ffn"], bias=False)
        self.down_proj = nn.Linear(shape["ffn"], shape["hidden"], bias=False)

    def forward(self, states: Tensor) -> Any:
        return self.down_proj(functional.silu(self.gate_proj(states)) * self.up_proj(states))


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.self_attn = Attention(shape)
        self.mlp = Mlp(shape)
        self.input_layernorm = Norm(shape["hidden"])
        self.post_attention_layernorm = Norm(shape["hidden"])

    def forward(self, states: Tensor, rotation: Rotation) -> Any:
        states = states + self.self_attn(self.input_layernorm(states), rotation)
        return states + self.mlp(self.post_attention_layernorm(states))


class Decoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(shape["vocab"], shape["hidden"])
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape["layers"]))
        self.norm = Norm(shape["hidden"])
        # Not a buffer, so that it stays in fp32 when the model is cast. Its values bear on neither time nor memory.
        self.frequencies = 10_000.0 ** (torch.arange(0, shape["head_dim"], 2) / -shape["head_dim"])

    def forward(self, tokens: Tensor) -> Any:
        states = self.embed_tokens(tokens)
        angles = torch.arange(tokens.shape[1], device=tokens.device).float()[:, None] * self.frequencies
        angles = torch.cat((angles, angles), -1)
        rotation = angles.cos().to(states.dtype), angles.sin().to(states.dtype)
        for layer in self.layers:
            states = layer(states, rotation)
        return self.norm(states)


class Llama(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.model = Decoder(shape)
        self.lm_head = nn.Linear(shape["hidden"], shape["vocab"], bias=False)
        if shape.get("tied_embeddings"):
            self.lm_head.weight = self.model.embed_tokens.weight
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        """The loss of predicting each next token."""
        logits = self.lm_head(self.model(tokens))
        labels = functional.pad(tokens, (0, 1), value=IGNORED_LABEL)[:, 1:].contiguous()
        return functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), ignore_index=IGNORED_LABEL)


class Adapted(nn.Module):
    """A frozen linear and its two factors, which are fp32 whatever the linear is."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base_layer = linear
        self.lora_A = nn.Linear(linear.in_features, rank, bias=False)
        self.lora_B = nn.Linear(rank, linear.out_features, bias=False)
        nn.init.zeros_(self.lora_B.weight)

    def forward(self, states: Tensor) -> Any:
        frozen = self.base_layer(states)
        alpha_over_rank = 2.0
        return (frozen + self.lora_B(self.lora_A(states.float())) * alpha_over_rank).to(frozen.dtype)


def add_adapters(llama: Llama, rank: int) -> None:
    """Freezes the model, and adapts every linear of its layers."""
    llama.requires_grad_(False)
    for block in [module for module in llama.modules() if isinstance(module, Attention | Mlp)]:
        for name, linear in list(block.named_children()):
            assert isinstance(linear, nn.Linear)
            setattr(block, name, Adapted(linear, rank))
