from pathlib import Path
from typing import Any

import pytest
import torch
import tutti
from torch.utils.flop_counter import FlopCounterMode
from tutti.torch import _timing

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
ATTENTION = {"heads": 2, "queries": 32, "keys": 32, "qk_dim": 16, "v_dim": 16, "dtype": "bf16"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["bf16", "fp32", "fp8"])
@pytest.mark.parametrize("kind", [{}, {"accumulate": True}, {"grouped": True}])
def test_a_gemm_has_the_results_of_its_shape(device: str, dtype: str, kind: dict[str, bool]) -> None:
    result: Any = _timing.matmul(device, m=16, n=32, k=256, batch=3, dtype=dtype, **kind)()
    values = torch.cat([part.flatten() for part in result]).float()
    assert values.numel() == 3 * 16 * 32
    assert values.var().item() == pytest.approx(256, rel=0.3)  # Each is a sum of k products.


def test_nvfp4_operands_pass_pytorchs_checks_of_their_shapes() -> None:
    results: Any = _timing.matmul("meta", m=48, n=160, k=96, batch=2, dtype="fp8", nvfp4=True)()
    assert [result.shape for result in results] == [(48, 160)] * 2


@pytest.mark.parametrize("device", DEVICES)
def test_attention_runs_forward_and_backward_apart(device: str) -> None:
    def operators(backward: bool) -> list[str]:
        run = _timing.attention(device, **ATTENTION, visible=0.5, backward=backward, library="flash2")  # type: ignore[arg-type]
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            run()
        return [
            event.key for event in profile.key_averages() if event.key.startswith("aten::_scaled_dot_product_flash")
        ]

    assert ["backward" in name for name in operators(False)] == [False]
    assert ["backward" in name for name in operators(True)] == [True]


def test_a_window_is_timed_on_the_keys_that_it_leaves() -> None:
    shape: Any = ATTENTION | {"v_dim": 8}  # Which the CPU multiplies out, where FLOPs are counted.
    with FlopCounterMode(display=False) as counter:
        _timing.attention("cpu", **shape, visible=0.25, backward=False, library="flash2")()
    assert counter.get_total_flops() == 2 * 2 * 32 * 8 * (16 + 8)


def test_what_cannot_run_is_named() -> None:
    kernel = {"op": "attention", **ATTENTION, "visible": 0.5, "backward": False}
    assert set(_timing.time_kernel("cpu", kernel)) == {"seconds"}
    assert set(_timing.time_kernel("cpu", kernel | {"library": "cudnn"})) == {"lacks"}


@pytest.mark.filterwarnings("ignore:the kernels are still off")
def test_a_profiled_job_is_predicted_from_its_measured_kernels(tmp_path: Path) -> None:
    job: dict[str, Any] = {"layers": 1, "hidden": 32, "heads": 2, "ffn": 32, "vocab": 128, "seq_len": 16}
    saved = tmp_path / "ours.yaml"
    timed = tutti.calibrate(profile=True, cluster="cpu", save=saved, **job)["job"]
    by_label = {row["label"]: row for row in timed["kernels"]}
    assert by_label["attention"]["timed_by"] == by_label["attention backward"]["timed_by"] == "PyTorch"
    assert by_label["norm"]["timed_by"] == "tutti"
    assert all(row["measured_s"] > 0 for row in timed["kernels"])

    prediction = tutti.predict(cluster=saved, **job)
    assert prediction["measured_share"] == pytest.approx(timed["measured_share"])
    assert prediction["measured_on"] == timed["measured_on"]
    assert tutti.predict(cluster=saved, **job | {"seq_len": 24})["measured_share"] < timed["measured_share"]
    assert "measured_share" not in tutti.predict(cluster="cpu", **job)
