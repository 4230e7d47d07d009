from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
import tutti
from conftest import RANKS
from tutti.torch import all_gather, record, reduce_scatter


class OwnRow(torch.autograd.Function):
    """From a tensor with a row for each rank, which all ranks hold, to this rank's row."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor) -> torch.Tensor:
        return rows[dist.get_rank()].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return all_rows(gradients[0])


class AllRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, row: torch.Tensor) -> torch.Tensor:
        rows = [row.new_empty(row.shape) for _ in range(RANKS)]
        dist.all_gather(rows, row.contiguous())
        return torch.stack(rows)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return own_row(gradients[0])


own_row: Any = OwnRow.apply
all_rows: Any = AllRows.apply


def seeded(*shape: int, seed: int = 0) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_values_along_each_dimension(rank: int, dim: int, dtype: torch.dtype) -> None:
    tensors = (4 * seeded(RANKS, 9, 6, 3)).round().to(dtype).transpose(1, 3)
    assert torch.equal(all_gather(tensors[rank], dim), torch.cat(list(tensors), dim))
    assert torch.equal(reduce_scatter(tensors[rank], dim), tensors.sum(0).chunk(RANKS, dim)[rank])


def test_empty_tensors_and_results_changed_in_place(rank: int) -> None:
    assert all_gather(torch.ones(0, 2), 1).shape == (0, 2 * RANKS)
    assert reduce_scatter(torch.ones(0, 2)).shape == (0, 2)
    tensor = torch.ones(2, requires_grad=True)
    reduce_scatter(all_gather(tensor).mul_(2)).mul_(5).sum().backward()
    assert tensor.grad is not None and tensor.grad.tolist() == [10 * RANKS] * 2


# gradcheck changes its input on all ranks at once, so it is given one function of all the ranks' tensors.
@pytest.mark.parametrize(
    "case", ["all_gather 0", "all_gather 1", "reduce_scatter 0", "reduce_scatter 1", "shared_loss 1"]
)
def test_gradcheck(rank: int, case: str) -> None:
    name, dim = case.split()
    shape = (RANKS, 1) if dim == "0" else (2, RANKS)

    def of_all_ranks(rows: torch.Tensor) -> Any:
        own = own_row(rows)
        if name == "shared_loss":
            return all_gather(own, int(dim), shared_loss=True, check=False) ** 2
        return all_rows(getattr(tutti.torch, name)(own, int(dim), check=False) ** 2)

    torch.manual_seed(0)
    rows = seeded(RANKS, *shape).requires_grad_()
    assert torch.autograd.gradcheck(of_all_ranks, rows)
    assert torch.autograd.gradgradcheck(of_all_ranks, rows, fast_mode=True)


def test_a_group_of_some_ranks(rank: int) -> None:
    group = dist.new_group([0, 2])
    if rank == 1:
        with pytest.raises(tutti.InputError, match="member"):
            all_gather(torch.ones(1), process_group=group)
        return
    tensor = torch.tensor([[1.0 + rank]], requires_grad=True)
    joined = all_gather(tensor, 1, group)
    assert joined.tolist() == [[1, 3]]
    (joined * torch.tensor([1, 10])).sum().backward()
    assert tensor.grad is not None and tensor.grad.item() == {0: 2, 2: 20}[rank]
    with pytest.raises(tutti.TransportError, match=r"rank 0: .*\(1,\).*rank 2: .*\(3,\)"):
        all_gather(torch.ones(1 + rank), process_group=group)


def trained(weights: list[torch.Tensor], loss_of: Callable[..., torch.Tensor]) -> list[torch.Tensor]:
    weights = [weight.clone().requires_grad_() for weight in weights]
    optimizer = torch.optim.SGD(weights, lr=0.02)
    for _ in range(20):
        optimizer.zero_grad()
        loss_of(*weights).backward()
        optimizer.step()
    return weights


@pytest.mark.parametrize("shared_loss", [False, True])
def test_a_tensor_parallel_mlp_trains_to_the_unsharded_weights(rank: int, shared_loss: bool) -> None:
    inputs, targets, embed, up, down = (
        seeded(*shape, seed=seed) / 2 for seed, shape in enumerate([(6, 4), (6, 3), (4, 6), (6, 12), (12, 3)])
    )

    def whole(embed: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
        return ((inputs @ embed @ up).tanh() @ down - targets).square().sum()

    def sharded(embed: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
        own_rows = reduce_scatter((all_gather(inputs @ embed, -1) @ up).tanh() @ down)
        if shared_loss:
            return (all_gather(own_rows, shared_loss=True) - targets).square().sum()
        return (own_rows - targets.chunk(RANKS)[rank]).square().sum()

    def shards(weights: list[torch.Tensor]) -> list[torch.Tensor]:
        return [weight.chunk(RANKS, dim)[rank] for weight, dim in zip(weights, (1, 1, 0), strict=True)]

    expected = trained([embed, up, down], whole)
    assert whole(*expected) < whole(embed, up, down) / 2
    torch.testing.assert_close(trained(shards([embed, up, down]), sharded), shards(expected))


def test_a_mistake_is_an_error_on_every_rank_and_leaves_the_group_usable(rank: int) -> None:
    odd = rank == 1
    with pytest.raises(tutti.InputError, match="its size, 4, does not divide among 3 ranks"):
        reduce_scatter(torch.ones(3, 4), 1)
    with pytest.raises(tutti.InputError, match="dim 0: must be a dimension"):
        all_gather(torch.tensor(1.0))
    differences: dict[str, Callable[[], object]] = {
        r"float32 \(3, 2\)": lambda: all_gather(torch.ones((3, 2) if odd else (2, 3))),
        "does not divide": lambda: reduce_scatter(torch.ones(4 if odd else 3)),
        "int32": lambda: all_gather(torch.ones(3, dtype=torch.int32 if odd else torch.float32)),
        "along dim 1": lambda: all_gather(torch.ones(3, 3), int(odd)),
        "with a gradient": lambda: all_gather(torch.ones(3, requires_grad=odd)),
        "shared loss": lambda: all_gather(torch.ones(3), shared_loss=odd),
        "reduce_scatter": lambda: reduce_scatter(torch.ones(3)) if odd else all_gather(torch.ones(3)),
        "not list": lambda: all_gather([1.0] if odd else torch.ones(1)),  # type: ignore[arg-type]
    }
    for told, call in differences.items():
        with pytest.raises(tutti.TransportError, match=f"rank 1: .*{told}"):
            call()
    assert all_gather(torch.tensor([rank])).tolist() == [0, 1, 2]


def test_a_recording_holds_the_calls_and_not_their_checks(rank: int) -> None:
    with record(compute=False) as recording:
        all_gather(torch.ones(5, requires_grad=True)).sum().backward()
    calls = [op for block in recording.workload["blocks"] for op in block["ops"] if "group" in op]
    assert {(op["op"], op["in_elems"]) for op in calls} == {("all_gather", 5), ("reduce_scatter", 15)}
