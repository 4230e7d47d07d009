"""What the tests of tutti sweep share."""

import json
import os
import shlex
import time
from unittest import mock

from mock_slurm import MockSlurm
from program import ProgramTest

TINY = "--layers 4 --hidden 128 --ffn 256 --heads 4 --vocab 1024 --seq-len 64 --global-batch 4"
ON_CPU = f"{TINY} --cluster cpu --gpus-per-node 2 --gpus 2"
COUNTING = 'echo "${SWEEP_RUN##*/}" >>ran'


class SweepTest(ProgramTest):
    def use(self, variables):
        patch = mock.patch.dict(os.environ, variables)
        patch.start()
        self.addCleanup(patch.stop)

    def mock_slurm(self, **settings):
        slurm = MockSlurm(self.folder / "slurm", **settings)
        self.use(slurm.environment)
        return slurm

    def create(self, command, flags="--top 3", folder="s"):
        line = f"sweep create {shlex.quote(folder)} {ON_CPU} {flags} --command {shlex.quote(command)}"
        return [run["id"] for run in self.data(line)["runs"]]

    def runs(self, folder="s"):
        return self.data(f"sweep status {shlex.quote(folder)}")["runs"]

    def statuses(self, folder="s"):
        return [run["status"] for run in self.runs(folder)]

    def ran(self):
        return sorted((self.folder / "ran").read_text().split())

    def remove_noise(self, folder):
        """Loopback's times scatter on a busy machine, by more than a calibration accepts."""
        for index, path in enumerate(sorted((self.folder / folder).glob("*/*/result.json"))):
            result = json.loads(path.read_text())
            factor = 1.5 + index / 10
            if "step_time_s" in result:
                result["step_time_s"] = factor * result["predicted_step_time_s"]
            for row in result.get("results", []):
                row["time_us"] = factor * (100 + row["bytes"] / 1000)
            path.write_text(json.dumps(result))

    def wait_until(self, condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            self.assertLess(time.monotonic(), deadline, "waited in vain")
            time.sleep(0.1)
