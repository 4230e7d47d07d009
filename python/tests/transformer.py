"""A small language model, and a task that it learns in a few steps."""

import torch
from torch import nn

VOCAB, WIDTH, LENGTH = 32, 32, 12


def make_model() -> nn.Module:
    torch.manual_seed(0)
    blocks = [nn.TransformerEncoderLayer(WIDTH, 4, 64, dropout=0, batch_first=True, norm_first=True) for _ in range(2)]
    return nn.Sequential(nn.Embedding(VOCAB, WIDTH), *blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCAB))


def loss_of(model: nn.Module, rank: int, step: int) -> torch.Tensor:
    tokens = torch.randint(VOCAB, (4, LENGTH), generator=torch.Generator().manual_seed(1000 * rank + step))
    tokens = tokens.to(next(model.parameters()).device)
    return nn.functional.cross_entropy(model(tokens).flatten(0, 1), (tokens.flatten() * 7 + 3) % VOCAB)
