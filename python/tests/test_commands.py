import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import tutti

JOB: dict[str, Any] = {
    "model": "llama-3-8b",
    "cluster": "h100",
    "gpus": 16,
    "seq_len": 4096,
    "global_batch": 64,
}
FLAGS = [word for name, value in JOB.items() for word in ("--" + name.replace("_", "-"), str(value))]


def command(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, "-m", "tutti", *words], capture_output=True, text=True, check=False)


@pytest.mark.filterwarnings("ignore::tutti.TuttiWarning")
def test_a_call_returns_what_its_command_prints() -> None:
    printed = command("predict", *FLAGS, "--tp", "2", "--sequence-parallel", "--format", "json").stdout
    assert tutti.predict(**JOB, tp=2, sequence_parallel=True, pp=None) == json.loads(printed)
    printed = command("workload", *FLAGS, "--show-ranks", "0,3", "--list", "--format", "json").stdout
    assert tutti.workload(**JOB, show_ranks=[0, 3], list=True) == json.loads(printed)


@pytest.mark.filterwarnings("ignore::tutti.TuttiWarning")
def test_plan_ranks_layouts() -> None:
    times = [layout["step_time_s"] for layout in tutti.plan(**JOB, top=3)["layouts"]]
    assert len(times) == 3
    assert times == sorted(times)


@pytest.mark.filterwarnings("ignore::tutti.TuttiWarning")
def test_a_list_is_not_taken_for_one_number_with_a_comma() -> None:
    layouts = tutti.plan(**JOB | {"gpus": [16, 192], "global_batch": 192})["layouts"]
    assert [layout["gpus"] for layout in layouts] == [16, 192]


@pytest.mark.filterwarnings("ignore::tutti.TuttiWarning")
def test_paths_and_mappings_are_options(tmp_path: Path) -> None:
    job = tmp_path / "job.yaml"
    assert command("workload", *FLAGS, "--framework", "ddp", "--to", "job", "--output", str(job)).returncode == 0
    small, large = (tutti.workload(from_file=job, set={"bucket_cap_mb": cap}, list=True) for cap in (25, 2500))
    assert len(small["calls"]) > len(large["calls"])


@pytest.mark.filterwarnings("ignore::tutti.TuttiWarning")
def test_layer_types_are_a_mapping_or_text() -> None:
    job: dict[str, Any] = {"hidden": 64, "heads": 4, "seq_len": 64, "cluster": "h100"}
    listed = tutti.predict(**job, layer_types={"a": ["attention", {"kind": "mlp", "ffn": 96}]})
    assert listed == tutti.predict(**job, layer_types="a: attention + mlp ffn=96")


@pytest.mark.filterwarnings("ignore::tutti.TuttiWarning")
def test_a_layout_of_a_plan_goes_back_into_predict() -> None:
    question = JOB | {"gpus": [16, 32], "framework": "all", "tokens": "1T"}
    found = tutti.plan(**question, top=2)
    assert type(found) is dict
    for layout in found["layouts"]:
        assert tutti.predict(layout, **question)["step_time_s"] == layout["step_time_s"]


@pytest.mark.filterwarnings("ignore::tutti.TuttiWarning")
def test_a_layout_planned_from_a_file_keeps_the_batch_that_the_file_implied(tmp_path: Path) -> None:
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 8, "bf16": {"enabled": True}}
    (tmp_path / "ds.json").write_text(json.dumps(config))
    question: dict[str, Any] = {"from_file": tmp_path / "ds.json", "model": "gpt2", "gpus": 8, "seq_len": 512}
    layouts = tutti.plan(**question)["layouts"]
    assert len({layout["micro_batch"] for layout in layouts}) > 1
    for layout in layouts:
        assert tutti.predict(layout, **question)["step_time_s"] == layout["step_time_s"]
    assert tutti.predict(layouts[0], **question, recompute="full")["job"]["recompute"] == "full"


def test_inspect_calibrate_and_presets_are_calls(tmp_path: Path) -> None:
    assert tutti.presets("models") == json.loads(command("presets", "models", "--format", "json").stdout)
    assert tutti.inspect(model="gpt2")["parameters"] == 124_439_808
    step_s = tutti.predict(**JOB, tp=4)["step_time_s"]
    runs = tmp_path / "runs.csv"
    runs.write_text(f"tp,step_time_s\n4,{step_s * 1.2}\n")
    errors = tutti.calibrate(runs, **JOB, save=tmp_path / "ours.yaml")["errors"][0]
    assert errors["after"]["median"] < 0.02 < errors["before"]["median"]
    assert tutti.inspect(tmp_path / "ours.yaml")["kind"] == "cluster"


def test_explain_gives_what_the_command_prints(tmp_path: Path) -> None:
    timers = tmp_path / "timers.csv"
    rows = "".join(f"{step},{dp},forward,0,{1 + dp}\n" for step in range(3) for dp in range(2))
    timers.write_text("step,dp,op,start_s,duration_s\n" + rows)
    found = tutti.explain(timers)
    assert found == json.loads(command("explain", str(timers), "--format", "json").stdout)
    assert [(cause["kind"], cause["dp"], cause["saving_s"]) for cause in found["causes"]] == [("worker", 1, 1)]
    job = tutti.Job(**JOB)
    assert tutti.explain(timers, from_file=job, cluster="h100")["expected"]["step_time_s"] > 0


def test_all_that_is_wrong_comes_together() -> None:
    with pytest.raises(tutti.InputError, match=r"(?s)3 options.*tp 0.*no model.*seq.len is missing"):
        tutti.predict(cluster="h100", tp=0)
    odd: dict[str, Any] = {"model": "nope", "tp": object(), "pp": -1, "foo": 1}
    with pytest.raises(tutti.InputError, match=r"(?s)4 options.*tp: needs.*foo: unknown.*pp -1.*model nope"):
        tutti.predict(**odd)
    with pytest.raises(tutti.InputError, match=r"(?s)set foo: not an option.*set bar: not an option"):
        tutti.predict(**JOB, set={"foo": 1, "bar": 2})
    printed = command("predict", "--seq-length", "1", "--tpp", "2", "--pp", "x").stderr
    assert [line.split(":")[0].strip() for line in printed.splitlines()[1:]] == ["--seq-length", "--tpp", "--pp x"]


def test_bad_input_is_named() -> None:
    with pytest.raises(tutti.InputError, match=r"seq_length: unknown option of predict; did you mean seq_len\?"):
        tutti.predict(seq_length=1)  # type: ignore[call-arg]
    with pytest.raises(ValueError, match="tp -1"):
        tutti.predict(**JOB, tp=-1)
    with pytest.raises(tutti.InputError, match="tp: needs a number"):
        tutti.predict(**JOB, tp=object())  # type: ignore[arg-type]
    with pytest.raises(tutti.InputError, match=str(2**70)):
        tutti.predict(**JOB, tp=2**70)
    assert command("predict", "--seq-length", "1").returncode == 2


def test_warnings_point_at_the_caller() -> None:
    with pytest.warns(tutti.TuttiWarning, match="layers") as caught:
        tutti.predict(**JOB, layers=30, pp=4)
    assert caught[0].filename == __file__


def test_pytorch_is_optional() -> None:
    program = "import sys; sys.modules['torch'] = None; import tutti; print('tutti', tutti.__version__)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == command("--version").stdout


def test_a_serving_plans_layouts_go_back_into_predict() -> None:
    question: dict[str, Any] = {"framework": "vllm", "model": "llama-3-8b", "cluster": "h100", "gpus": 4}
    question |= {"prompt_len": 2000, "output_len": 200, "max_tpot_ms": 10, "max_pp": 1}
    layouts = tutti.plan(**question)["layouts"]
    assert {layout["disaggregated"] for layout in layouts} == {False, True}
    for layout in layouts:
        again = tutti.predict(layout, **question)
        assert (again.get("tpot_ms") or 1e3 * again["step_time_s"]) == pytest.approx(layout["tpot_ms"])
    job = tutti.Job(framework="vllm", model="llama-3-8b", cluster="h100", gpus=4, prompt_len=2000, output_len=200)
    assert tutti.plan(job, max_tpot_ms=10, max_pp=1)["layouts"] == layouts
