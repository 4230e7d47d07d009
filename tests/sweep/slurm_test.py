"""Sweeps of real replays and benchmarks on a real Slurm."""

import contextlib
import os
import shlex
import subprocess
import sys
import unittest

from private_slurm import private_slurm, why_unavailable
from sweeps import ON_CPU, SweepTest

FOLDER = 'it\'s a "sweep" of 100%a $(touch hit)'
QUOTED = shlex.quote(FOLDER)
TEMPLATE = """
if [[ ! -e mended ]]; then
  case $SWEEP_RUN in
    */002-*) SWEEP_ARGS=(--scale 7) ;;
    */003-*) on_each_node bash -c 'echo "torch.OutOfMemoryError: CUDA out of memory."; exit 1' ;;
    */004-*) touch waiting; on_each_node sleep 600 ;;
  esac
fi
with_tutti replay --from "$SWEEP_JOB" --steps 3 "${SWEEP_ARGS[@]}"
"""


def slurm(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout.strip()


class RealSlurm(SweepTest):
    def setUp(self):
        super().setUp()
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.use(stack.enter_context(private_slurm()) | {"GLOO_SOCKET_IFNAME": "lo"})

    def ends_as(self, expected, folder=FOLDER):
        self.wait_until(lambda: not {"pending", "running"} & set(self.statuses(folder)))
        runs = self.runs(folder)
        self.assertEqual([run["status"] for run in runs], expected, runs)
        return runs

    def test_life_of_a_sweep(self):
        (self.folder / "template.sh").write_text(TEMPLATE)
        comment = shlex.quote(f"--sbatch=--comment={FOLDER} #1")
        self.run_tutti(f"sweep create {QUOTED} {ON_CPU} --top 5 --template template.sh --partition main {comment}")
        neighbour = slurm("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true")

        # Five runs need two arrays here, and the cap holds the last behind the one that hangs.
        _, second = self.data(f"sweep submit {QUOTED} --max-jobs 1")["batches"]
        self.assertEqual(slurm("squeue", "--noheader", f"--jobs={second['job']}", "--format=%k"), f"{FOLDER} #1")
        self.assertEqual(self.data(f"sweep submit {QUOTED}")["batches"], [])
        self.wait_until((self.folder / "waiting").exists)
        self.assertEqual(self.statuses(FOLDER), ["completed", "failed", "oom", "running", "pending"])
        self.run_tutti(f"sweep cancel {QUOTED}")
        runs = self.ends_as(["completed", "failed", "oom", "cancelled", "cancelled"])
        self.assertIn("--scale 7", runs[1]["reason"])
        self.assertIn("OutOfMemoryError", (self.folder / runs[2]["log"]).read_text())
        self.assertEqual(slurm("squeue", "--noheader", f"--jobs={neighbour}", "--format=%T"), "PENDING")

        (self.folder / "mended").touch()
        self.run_tutti(f"sweep submit {QUOTED} --only failed,cancelled")
        runs = self.ends_as(["completed", "completed", "oom", "completed", "completed"])
        self.assertEqual([run["attempt"] for run in runs], [1, 2, 1, 2, 2])

        report = self.data(f"sweep report {QUOTED}")["runs"]
        self.assertEqual([run["measured"] for run in report], ["traffic", "traffic", None, "traffic", "traffic"])
        self.assertGreater(report[0]["step_time_s"], 0)
        self.run_tutti(f"sweep report {QUOTED} --format csv --output runs.csv")
        self.assertIn("no row has a step_time_s", self.run_tutti("calibrate runs.csv", 2).stderr)

        self.remove_noise(FOLDER)
        refined = self.data(f"sweep refine {QUOTED}")
        [errors] = refined["calibration"]["errors"]
        self.assertEqual((errors["measured"], errors["count"]), ("replays", 4))
        self.assertGreater(len(refined["runs"]), 0)  # At least for the place of the one that ran out of memory.
        self.run_tutti(f"sweep submit {QUOTED} 6")
        self.wait_until(lambda: self.statuses(FOLDER)[5] == "completed")
        self.assertEqual(list(self.folder.rglob("hit")), [])

    def test_ignores_variables_that_would_override_the_script(self):
        tell = """on_each_node bash -c 'echo "$SWEEP_GPUS $MASTER_PORT $INHERITED" >&2'"""
        self.create(f"{tell}; touch told; sleep 600", "--top 1 --partition main --time-limit 7")
        self.create(tell, "--top 1 --partition main --sbatch=--export=NONE", "bare")
        variables = {"PARTITION": "absent", "TIMELIMIT": "900", "ERROR": "/dev/null", "WAIT": "1", "EXPORT": "NONE"}
        self.use({f"SBATCH_{name}": value for name, value in variables.items()})
        self.use({"INHERITED": "yes", "SCANCEL_PARTITION": "absent"})
        [batch] = self.data("sweep submit s")["batches"]
        self.assertEqual(slurm("squeue", "--noheader", f"--jobs={batch['job']}", "--format=%P %l"), "main 7:00")
        self.wait_until((self.folder / "told").exists)
        self.run_tutti("sweep cancel s")
        [run] = self.ends_as(["cancelled"], "s")
        self.assertRegex((self.folder / run["log"]).read_text(), r"(?m)^2 \d+ yes$")
        self.run_tutti("sweep submit bare")
        [run] = self.ends_as(["completed"], "bare")
        self.assertRegex((self.folder / run["log"]).read_text(), r"(?m)^2 \d+ $")

    def test_runs_across_nodes(self):
        self.run_tutti("sweep create net --cluster cpu --bench all_gather --nodes 1,2 --args '-e 64K -f 16' --steps 3")
        self.run_tutti(f"sweep create replay {ON_CPU} --gpus 3 --global-batch 3 --top 1 --template replay --steps 2")
        self.assertEqual(len(self.data("sweep submit net")["batches"]), 2)
        self.run_tutti("sweep submit replay")
        self.ends_as(["completed"] * 2, "net")
        self.ends_as(["completed"], "replay")
        self.assertEqual([run["bench"]["ranks"] for run in self.data("sweep report net")["runs"]], [1, 2])
        self.remove_noise("net")
        self.assertEqual(self.data("sweep refine net")["calibration"]["errors"][0]["measured"], "collectives")
        self.assertEqual(self.data("sweep report replay")["runs"][0]["measured"], "traffic")


if __name__ == "__main__":
    if reason := why_unavailable():
        print(f"There is no Slurm to test on: {reason}")
        sys.exit(1 if os.environ.get("CI") else 77)
    unittest.main()
