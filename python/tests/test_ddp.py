import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import tutti
from torch.nn.parallel import DistributedDataParallel
from transformer import loss_of, make_model
from tutti.torch import HookState, allreduce_hook, connect


def losses(model: DistributedDataParallel, rank: int) -> torch.Tensor:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    history = []
    for step in range(20):
        optimizer.zero_grad()
        with model.no_sync():
            loss_of(model, rank, 2 * step).backward()
        loss = loss_of(model, rank, 2 * step + 1)
        loss.backward()
        optimizer.step()
        history.append(loss.detach())
    return torch.stack(history)


@pytest.mark.parametrize(
    ("nodes", "cast", "options", "tolerance"),
    [
        ("aaa", torch.float32, {"gradient_as_bucket_view": True}, 1e-4),
        ("aab", torch.bfloat16, {"find_unused_parameters": True}, 2e-2),
    ],
)
def test_training_follows_stock_ddp(
    rank: int, nodes: str, cast: torch.dtype, options: dict[str, bool], tolerance: float
) -> None:
    connect(node=nodes[rank])
    stock, hooked = (DistributedDataParallel(make_model(), bucket_cap_mb=0.02, **options) for _ in range(2))  # type: ignore[arg-type]
    hooked.register_comm_hook(HookState(hooked, ["norm", ""], [torch.float32, cast]), allreduce_hook)
    expected, found = losses(stock, rank), losses(hooked, rank)
    assert expected[-1] < expected[0] / 10
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=0)
    weights = torch.nn.utils.parameters_to_vector(hooked.parameters()).detach()
    of_rank_0 = weights.clone()
    dist.broadcast(of_rank_0, 0)
    assert torch.equal(weights, of_rank_0)


def test_a_disagreement_reaches_the_training_loop(rank: int) -> None:
    model = DistributedDataParallel(make_model())
    model.register_comm_hook(HookState(model, cast=torch.bfloat16 if rank == 1 else None), allreduce_hook)
    with pytest.raises(RuntimeError, match="weight in bucket 0, sent as bf16"):
        loss_of(model, rank, 0).backward()
    with pytest.raises(tutti.InputError, match="DistributedDataParallel"):
        HookState(model.module)


DYING_RANK = """
import os, signal, torch, torch.distributed as dist, tutti.torch
dist.init_process_group("gloo")
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun ends the survivor, which first has something to say.
print("sum", tutti.torch.group_allreduce([torch.ones(1)])[0].item(), flush=True)
if dist.get_rank() == 1:
    os.kill(os.getpid(), signal.SIGKILL)
try:
    tutti.torch.group_allreduce([torch.ones(1)])
except tutti.TransportError as error:
    print(error, flush=True)
"""


def test_under_torchrun_a_death_is_an_error(tmp_path: Path) -> None:
    script = tmp_path / "train.py"
    script.write_text(DYING_RANK)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    finished = subprocess.run(
        [*launcher, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", script],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert finished.stdout.count("2.0") == 2, finished.stderr
    assert "rank 1 has died" in finished.stdout
