"""Builds the GPU kit, and runs its CPU form as a stranger would: without the checkout, its libraries or a network."""

import getpass
import importlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
ALONE = ["unshare", "--map-root-user", "--mount", "--net"]


@pytest.fixture(scope="module")
def kit(tmp_path_factory: pytest.TempPathFactory) -> Path:
    built = tmp_path_factory.mktemp("built") / "kit"
    subprocess.run([ROOT / "scripts/gpu-kit", built], check=True)
    return built.rename(tmp_path_factory.mktemp("moved") / "gpu kit")


def run(
    kit: Path, folder: Path, *flags: str, before: Sequence[str] = ()
) -> tuple[subprocess.CompletedProcess[str], Any]:
    variables = {"PATH": os.environ["PATH"], "NCCL_SECRET": "a-secret", "USER": "a-user"}
    command = [*before, sys.executable, str(kit / "run.py"), *flags]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=480)
    report = folder / "tutti-report.json"
    assert report.exists(), done.stderr
    private = [str(kit), sys.prefix, "a-secret", "a-user", socket.gethostname(), getpass.getuser()]
    assert not re.search(rf'\b({"|".join(map(re.escape, private))})\b(?!":)', report.read_text())
    return done, json.loads(report.read_text())


def hiding(kit: Path, folder: Path) -> str:
    """A script that hides the checkout, but for this Python, and the machine's copies of the kit's libraries."""
    needed = subprocess.check_output(["ldd", ROOT / "build/bin/tutti", ROOT / "build/bin/rank_program"], text=True)
    libraries = {Path(path) for path in re.findall(r"=> (/\S+)", needed)}
    carried = [path for path in libraries if (kit / "lib" / path.name).exists() and path.name != "libz.so.1"]
    assert carried
    commands: list[Sequence[str | Path]] = [
        ["ip", "link", "set", "lo", "up"],
        *(["mount", "--bind", "/dev/null", str(path)] for path in carried),
        ["mkdir", folder / "python"],
        ["mount", "--bind", sys.prefix, folder / "python"],
        ["mount", "-t", "tmpfs", "none", ROOT],
        ["mkdir", "-p", sys.prefix],
        ["mount", "--bind", folder / "python", sys.prefix],
        ["test", "!", "-e", ROOT / "build"],
    ]
    return "\n".join([*(shlex.join(map(str, command)) for command in commands), 'exec "$@"'])


def test_the_cpu_form_passes_with_only_the_kit_in_reach(kit: Path, tmp_path: Path) -> None:
    if not os.environ.get("TUTTI_TEST_REQUIRE_HOSTS") and subprocess.run([*ALONE, "true"]).returncode != 0:
        pytest.skip("needs namespaces")
    done, report = run(kit, tmp_path, "--cpu", before=[*ALONE, "sh", "-ec", hiding(kit, tmp_path), "sh"])
    assert done.returncode == 0, done.stdout + done.stderr
    assert report["passed"]
    assert [part["outcome"] for part in report["parts"].values()] == ["passed"] * 22
    trainings = [part["data"] for name, part in report["parts"].items() if name.startswith("training")]
    assert len(trainings) == 4
    cublas_workspaces_gib = 1 / 16  # A prediction for the CPU counts these too.
    for data in trainings:
        predicted = data["predicted"]["peak_memory_gib"] - cublas_workspaces_gib
        assert data["measured"]["peak_memory_gib"] == pytest.approx(predicted, rel=0.05)


def test_the_run_goes_on_after_a_part_fails(kit: Path, tmp_path: Path) -> None:
    broken = shutil.copytree(kit, tmp_path / "broken")
    (broken / "bin/test_device").write_text('#!/bin/sh\necho "$USER, in $PWD/file, at 10.1.2.3"; exit 3\n')
    done, report = run(broken, tmp_path, "--cpu", "--only", "device")
    assert (done.returncode, report["passed"]) == (1, False)
    assert [part["outcome"] for part in report["parts"].values()] == ["passed", "failed", "passed"]
    assert report["parts"]["device tests"]["output"] == ["NAME, in .../file, at ADDRESS"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_the_gpu_form_fails_without_a_gpu(kit: Path, tmp_path: Path) -> None:
    done, report = run(kit, tmp_path)
    assert (done.returncode, report["passed"], list(report["parts"])) == (1, False, ["machine"])
    assert "finds no NVIDIA GPU" in done.stdout


@pytest.fixture
def parts(kit: Path, monkeypatch: pytest.MonkeyPatch) -> ModuleType:
    monkeypatch.syspath_prepend(kit)
    return importlib.import_module("parts")


def test_a_program_that_hangs_is_ended_at_the_deadline(parts: ModuleType, tmp_path: Path) -> None:
    programs = parts.Programs("cpu", tmp_path)
    programs.deadline = time.monotonic() + 0.2
    with pytest.raises(parts.PartError, match="ran out of time"):
        programs.ranks(2, "sh", "-c", "sleep 1000")


def test_the_gpu_form_has_eight_minutes_and_valid_jobs(parts: ModuleType, tmp_path: Path) -> None:
    programs = parts.Programs("cuda", tmp_path)
    programs.deadline = time.monotonic() + 120
    assert sum(part.seconds for part in parts.Parts(programs)) <= 450
    preset = programs.native(parts.KIT / "bin/device_preset", "NVIDIA H100 80GB HBM3").checked().strip()
    assert preset == "h100-sxm-80gb"
    llamas = [f"--model {name} {shape} {parts.ONE_GPU} --seq-len 2048" for name, shape, _ in parts.LLAMAS.values()]
    for job in [*parts.KERNEL_JOBS.values(), *llamas]:
        assert programs.tutti("predict", "--device", preset, *job.split())["step_time_s"] > 0
