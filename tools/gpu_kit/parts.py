"""The parts of a run. Each gives a line for the terminal and its data for the report, or raises PartError."""

import json
import re
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from programs import KIT, PartError, Programs

Found = tuple[str, Any]

TINY = "--layers 4 --hidden 128 --heads 4 --kv-heads 2 --head-dim 32 --ffn 256 --vocab 512"
ONE_GPU = "--framework ddp --gpus 1 --kernels basic"

KERNEL_JOBS = {
    "Llama-3.2-1B": f"--model llama-3.2-1b {ONE_GPU} --seq-len 2048",
    "Llama-3-70B": "--model llama-3-70b --gpus 64 --tp 8 --pp 4 --seq-len 8192",
    "Qwen3-30B-A3B": "--model qwen3-30b-a3b --gpus 16 --ep 8 --seq-len 4096",
}
# A preset, the flags that change its shape, and the type of its weights.
LLAMAS = {
    "small": ("tinyllama-1.1b", "--layers 12 --hidden 768 --heads 12 --kv-heads 4 --ffn 2048", "fp32"),
    "1B": ("llama-3.2-1b", "", "bf16"),
}
REPLAYS = {
    "tp 2": (2, "--tp 2 --sequence-parallel"),
    "an interleaved pipeline": (4, "--pp 2 --vpp 2 --micro-batches 4 --zero-stage 1 --overlap"),
    "experts": (2, "--ep 2 --experts 4 --top-k 2"),
    "FSDP2": (2, "--framework fsdp2"),
}
FAULTS = {"die": r"rank 1\b.* died", "throw": r"rank 1\b.*the test's error", "hang": r"rank 1\b.* hung"}
COLLECTIVES = "all_reduce,all_gather,reduce_scatter,all_to_all,all_to_all_v,broadcast,sendrecv"


class TooLargeError(Exception):
    """For this GPU, which is no fault of tutti's."""


class Part(NamedTuple):
    name: str
    seconds: int  # A part also has the time that those before it left unused.
    run: Callable[[], Found]


class Parts:
    def __init__(self, programs: Programs) -> None:
        self.programs = programs
        self.on_gpu = programs.device == "cuda"
        self.facts: dict[str, Any] = {}
        self.preset = ["--cluster", "cpu"]
        self.profile = programs.scratch / "profile.yaml"

    def __iter__(self) -> Iterator[Part]:
        """The seconds add up to at most 450. Parts whose time is least known come last, to have what is left."""
        yield Part("machine", 40, self.machine)
        yield Part("libraries", 2, self.libraries)
        # The CPU's test of GEMMs is of OpenBLAS, which the kit lacks.
        yield Part("device tests", 10, partial(self.tests, "test_device", "" if self.on_gpu else "-*Multiplies*"))
        yield Part("packing kernels", 10, partial(self.tests, "test_reduce", ""))
        yield Part("device profile", 25, self.device_profile)
        for name, (preset, shape, dtype) in LLAMAS.items():
            model = f"--model {preset} {shape if self.on_gpu else TINY}"
            for how, flags in {"whole": "", "with LoRA": "--lora-rank 16"}.items():
                train = partial(self.training, model, f"--storage-dtype {dtype} {flags}")
                yield Part(f"training: {name} Llama, {how}", 20, train)
        for name, job in (KERNEL_JOBS if self.on_gpu else {"a tiny Llama": f"{TINY} {ONE_GPU} --seq-len 64"}).items():
            yield Part(f"kernels: {name}", 28, partial(self.kernels, job))
        for scenario, message in FAULTS.items():
            yield Part(f"abort: {scenario}", 30 if scenario == "hang" else 12, partial(self.abort, scenario, message))
        yield Part("bench", 15, partial(self.bench, f"{COLLECTIVES} --dtype fp32,bf16 --sizes 1K,1M"))
        if self.on_gpu:
            yield Part("bench: CUDA graphs", 10, partial(self.bench, "all_reduce --sizes 1K,1M --graph-launches 2"))
        yield Part("bench: the reducer", 12, partial(self.bench, f"grad_reduce {TINY} --cast bf16 --bucket-bytes 64K"))
        for name, (ranks, layout) in REPLAYS.items():
            yield Part(f"replay: {name}", 12, partial(self.replay, ranks, layout))
        for ranks in 1, 2, 3:
            yield Part(f"conformance: {ranks} rank{'s' * (ranks > 1)}", 10 * ranks, partial(self.conformance, ranks))

    def machine(self) -> Found:
        described = self.programs.python("describe_machine.py")
        self.facts, self.programs.from_pytorch = described["facts"], described["variables"]
        preset = self.programs.native(KIT / "bin/device_preset", self.facts["device"]).checked().strip()
        if self.on_gpu:
            self.preset = ["--device", preset or "a100-sxm-80gb"]
        note = "" if preset or not self.on_gpu else ", which is another GPU, as this one has no preset"
        line = f"{self.facts['device']}, PyTorch {self.facts['pytorch']}; predicted as {self.preset[1]}{note}"
        return line, self.facts | {"preset": preset or None, "predicted_as": self.preset[1]}

    def libraries(self) -> Found:
        modules = ["cuda", "cublas", "nccl", "packing"] if self.on_gpu else ["gloo"]
        files = [KIT / "bin/tutti", *(KIT / f"lib/tutti/libtutti_{name}.so" for name in modules)]
        if absent := [file.name for file in files if not file.exists()]:
            raise PartError(f"the kit was built without {', '.join(absent)}")
        lines = self.programs.native("ldd", *files).checked().splitlines()
        if lacked := sorted({line.strip() for line in lines if "not found" in line}):
            rule = "PyTorch must have the major version of CUDA that the kit was built with, and libc be as recent"
            raise PartError(f"{lacked[0]}. {rule}", "\n".join(lacked))
        return "all are found", None

    def tests(self, program: str, left_out: str) -> Found:
        chosen = f"--gtest_filter=*/{self.programs.device}{left_out}"
        output = self.programs.native(KIT / "bin" / program, chosen).checked()
        passed = re.search(r"\[  PASSED  \] ([1-9]\d*)", output)
        if passed is None or "[  SKIPPED ]" in output:
            raise PartError("not every test could run", output)
        return f"{passed[1]} passed", None

    def device_profile(self) -> Found:
        result = self.programs.tutti("calibrate", "--profile", *self.preset, "--save", self.profile)
        errors = result["errors"][0]
        before, after = (errors[when]["median"] for when in ("before", "after"))
        return f"{errors['count']} kernels; median error {before:.0%} for the preset, {after:.0%} once fitted", result

    def kernels(self, job: str) -> Found:
        python = ["--python", str(KIT / "bin/python")]
        result = self.programs.tutti("calibrate", "--profile", *self.preset, *python, *job.split())
        timed = [row for row in result["job"]["kernels"] if row["measured_s"]]
        if {row["timed_by"].lower() for row in timed} != {"tutti", "pytorch"}:
            raise PartError("PyTorch timed no kernel", "\n".join(result["warnings"]))
        error = statistics.median(abs(row["predicted_s"] / row["measured_s"] - 1) for row in timed)
        line = f"{len(timed)} of {len(result['job']['kernels'])} timed; median error {error:.0%} once fitted"
        return line, {"flags": job, "warnings": result["warnings"], **result["job"]}

    def training(self, model: str, settings: str) -> Found:
        """At the largest batch that is predicted to leave a fifth of the free memory."""
        for sequences, tokens in [(4, 2048), (2, 2048), (1, 2048), (1, 512)] if self.on_gpu else [(2, 64)]:
            job = f"{model} {ONE_GPU} {settings} --micro-batch {sequences} --seq-len {tokens}"
            predicted = self.programs.tutti("predict", *self.preset, *job.split())
            if not self.on_gpu or predicted["peak_memory_gib"] < 0.8 * self.facts["free_memory_gib"]:
                break
        else:
            raise TooLargeError(
                f"it needs {predicted['peak_memory_gib']:.1f} GiB, and a fifth of the free memory to spare"
            )
        shape = self.programs.tutti("inspect", *model.split())["shape"]
        real = self.programs.python("train_llama.py", json.dumps(shape), json.dumps(predicted["job"]))
        trained = predicted.get("trained_parameters", predicted["parameters"])
        if (real["parameters"], real["trained_parameters"]) != (predicted["parameters"], trained):
            raise PartError(f"tutti counts {predicted['parameters']} parameters, {trained} trained", json.dumps(real))
        if not real["last_loss"] < real["first_loss"]:
            raise PartError("the loss did not fall", json.dumps(real))
        data = {"flags": job, "measured": real, "predicted": predicted}
        line = f"{real['step_time_s'] * 1e3:.1f} ms, predicted {predicted['step_time_s'] * 1e3:.1f}"
        if self.profile.exists():
            data["fitted"] = fitted = self.programs.tutti("predict", "--cluster", self.profile, *job.split())
            line += f", once fitted {fitted['step_time_s'] * 1e3:.1f}"
        return f"{line}; {real['peak_memory_gib']:.4g} GiB, predicted {predicted['peak_memory_gib']:.4g}", data

    def abort(self, scenario: str, message: str) -> Found:
        # Only a hang waits out the timeout, within which the ranks must also start.
        timeout = "120" if scenario != "hang" else "15" if self.on_gpu else "4"
        ended = self.programs.ranks(3, KIT / "bin/rank_program", scenario, "--culprit", "1", "--timeout", timeout)
        named = re.search(f"{message}.*", ended.output)
        if named is None or not all(ended.statuses):
            raise PartError(f"rank 1 must be named and all must fail; the statuses are {ended.statuses}", ended.output)
        return "rank 1 was named, and all 3 ended", named[0]

    def bench(self, flags: str) -> Found:
        result = self.programs.tutti("bench", *flags.split(), "--iterations", "2", "--warmups", "1", ranks=2)
        rows = result["results"]
        return f"{len(rows)} rows on {result['library']}, {sum(row['wrong'] for row in rows)} elements wrong", result

    def replay(self, ranks: int, layout: str) -> Found:
        job = f"{TINY} --seq-len 64 --gpus {ranks} {layout}"
        result = self.programs.tutti("replay", *job.split(), "--check", "--steps", "1", ranks=ranks)
        return f"{result['calls']} calls on {ranks} ranks, {result['wrong']} elements wrong", result

    def conformance(self, ranks: int) -> Found:
        output = self.programs.ranks(ranks, KIT / "bin/rank_program", "conform").checked()
        said = re.search(rf"\w+ on {ranks} ranks", output)
        if said is None:
            raise PartError("the suite did not reach its end", output)
        return said[0], None
