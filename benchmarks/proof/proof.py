"""Calibrates on benchmarks alone, then trains, predicts and replays each setting."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from ranks import Trainers, environment, output_of_ranks, started
from runs import TUTTI, enter_own_network, output, shaping
from settings import LLAMA, SETTINGS, Setting
from table import Row, print_table, print_verdict

GLOO = ["--transport", "gloo", "--format", "json"]
BENCHMARKS = {
    "alone": "all_reduce,all_gather --sizes 1K,2M,8M --iterations 6",
    "beside": "all_reduce --sizes 8M --iterations 5 --beside matmul --matmul 512 --compute-repeats 12",
}
# PyTorch's allocator and DDP's buckets have settled after these.
TRAINING_WARMUPS = 2


def calibrated_clusters(links: set[int], folder: Path) -> dict[int, Path]:
    """A cluster file for each rate of the link. tutti is not told the rate."""
    device = folder / "device.yaml"
    # Both cores at once, since they share a cache and the memory in training too. The later to end leaves its file.
    output_of_ranks(TUTTI, "calibrate", "--cluster", "cpu", "--profile", "--save", device)
    clusters = {}
    for mbit_per_s in sorted(links):
        output(*shaping("lo", mbit_per_s))
        results = [folder / f"{name}-{mbit_per_s}.json" for name in BENCHMARKS]
        for result, flags in zip(results, BENCHMARKS.values(), strict=True):
            result.write_text(output_of_ranks(TUTTI, "bench", *flags.split(), "--warmups", 1, "--checks", 0, *GLOO))
        clusters[mbit_per_s] = folder / f"cluster-{mbit_per_s}.yaml"
        switches = ["--shared-bus", "--reduce-scatter-as-all-reduce", "--staged-collectives"]
        output(TUTTI, "calibrate", "--cluster", device, *switches, *results, "--save", clusters[mbit_per_s])
    return clusters


def run_once(row: Row, model: Path, cluster: Path, trainers: Trainers, steps: int) -> None:
    output(*shaping("lo", row.setting.mbit_per_s))
    job = ["--model", str(model), "--cluster", str(cluster), *row.setting.job_flags()]
    prediction = json.loads(output(TUTTI, "predict", *job, "--format", "json"))
    row.predicted_steps_s.append(prediction["step_time_s"])
    row.exposed_shares.append(sum(prediction["time_s"]["exposed"].values()) / prediction["step_time_s"])
    row.real_rounds_s.append(trainers.step_times(row.setting, TRAINING_WARMUPS, steps))
    replay = output_of_ranks(TUTTI, "replay", *job, "--compute", "run", "--no-setup", "--steps", steps, *GLOO)
    row.replayed_steps_s.extend(json.loads(replay)["steps_s"])


def compare_all(settings: list[Setting], model: Path, rounds: int, steps: int, folder: Path) -> list[Row]:
    """Each round calibrates afresh and visits every setting, so that medians outvote a slow spell of the machine."""
    rows = [Row(setting) for setting in settings]
    with started(29500, sys.executable, Path(__file__).with_name("train.py"), model) as processes:
        trainers = Trainers(processes)
        trainers.answer()  # They have loaded, and leave the cores to the calibration.
        for number in range(1, rounds + 1):
            print(f"round {number} of {rounds}", file=sys.stderr)
            files = folder / f"round-{number}"
            files.mkdir(exist_ok=True)
            clusters = calibrated_clusters({setting.mbit_per_s for setting in settings}, files)
            for row in rows:
                run_once(row, model, clusters[row.setting.mbit_per_s], trainers, steps)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    numbers = range(1, len(SETTINGS) + 1)
    parser.add_argument("--only", type=int, nargs="+", choices=numbers, default=numbers, help="settings, by number")
    parser.add_argument(
        "--model", type=Path, default=LLAMA, metavar="CONFIG", help="the config.json of another small Llama"
    )
    parser.add_argument("--rounds", type=int, default=5, help="times that each setting is run (default 5)")
    parser.add_argument("--steps", type=int, default=3, help="timed steps of each training and replay (default 3)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the benchmarks and cluster files here")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.steps) < 1:
        parser.error("--rounds and --steps must be at least 1")
    if not arguments.model.is_file():
        parser.error(f"--model {arguments.model}: there is no such file")
    if not TUTTI.is_file():
        parser.error(f"{TUTTI} is missing: run scripts/build, or set TUTTI")
    enter_own_network()
    os.environ.update(environment())
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        settings = [SETTINGS[number - 1] for number in sorted(set(arguments.only))]
        rows = compare_all(settings, arguments.model, arguments.rounds, arguments.steps, folder)
    print_table(rows)
    verdicts = [print_verdict(rows, method) for method in rows[0].estimates_s]
    return 0 if all(verdicts) else 1
