"""No job runs twice and no result is lost, whatever happens to the commands and to Slurm."""

import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import unittest

from program import BINARY
from sweeps import COUNTING, ON_CPU, SweepTest


class Safety(SweepTest):
    def killed_at_each_point(self, line):
        """Yields after each killed command, having started it from the files as they were at first."""
        kept = self.folder.with_name(self.folder.name + "-kept")
        shutil.copytree(self.folder, kept, symlinks=True)
        self.addCleanup(shutil.rmtree, kept)
        for point in itertools.count(1):
            shutil.rmtree(self.folder)
            shutil.copytree(kept, self.folder, symlinks=True)
            variables = os.environ | {"LD_PRELOAD": os.environ["KILL_AT_LIBRARY"], "KILL_AT": str(point)}
            # The pipes stay open until every child that it left behind has ended.
            done = subprocess.run([BINARY, *shlex.split(line)], cwd=self.folder, env=variables, capture_output=True)
            if done.returncode != -signal.SIGKILL:
                self.assertEqual(done.returncode, 0, done.stderr)
                self.assertGreater(point, 4)
                return
            yield point

    def test_killed_create_is_completed_by_the_next(self):
        line = f"sweep create s {ON_CPU} --top 2 --command true"
        for point in self.killed_at_each_point(line):
            self.run_tutti(line)
            self.assertEqual(self.statuses(), ["init"] * 2, point)
            self.assertEqual(len(list(self.folder.glob("s/[!.]*/job.slurm"))), 2, point)

    def test_killed_submit_submits_each_run_once(self):
        slurm = self.mock_slurm(max_array=2)
        ids = self.create(COUNTING)
        for point in self.killed_at_each_point("sweep submit s"):
            self.run_tutti("sweep submit s")
            self.assertEqual(len(slurm.tasks()), 3, point)
            slurm.run_all()
            self.assertEqual((self.ran(), self.statuses()), (ids, ["completed"] * 3), point)

    def test_killed_resubmission_selects_the_same_runs_again(self):
        slurm = self.mock_slurm()
        ids = self.create(f"test -e mended && {COUNTING}", "--top 2")
        self.run_tutti("sweep submit s")
        slurm.run_all()
        (self.folder / "mended").touch()
        for point in self.killed_at_each_point("sweep submit s --only failed"):
            self.run_tutti("sweep submit s --only failed")
            self.assertEqual(len(slurm.tasks()), 2, point)
            slurm.run_all()
            self.assertEqual((self.ran(), self.statuses()), (ids, ["completed"] * 2), point)

    def test_killed_cancel_is_completed_by_the_next(self):
        slurm = self.mock_slurm()
        self.create(COUNTING, "--top 2")
        self.run_tutti("sweep submit s")
        for point in self.killed_at_each_point("sweep cancel s"):
            self.run_tutti("sweep cancel s")
            self.assertEqual([task[3] for task in slurm.tasks()], ["CANCELLED"] * 2, point)
            self.assertEqual(self.statuses(), ["cancelled"] * 2, point)

    def test_submits_at_once_share_the_runs(self):
        slurm = self.mock_slurm(max_array=2)
        self.create(COUNTING, "--top 6")
        command = [BINARY, "sweep", "submit", "s"]
        submits = [subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL) for _ in range(5)]
        self.assertEqual([submit.wait() for submit in submits], [0] * 5)
        self.assertEqual((len(slurm.tasks()), self.statuses()), (6, ["pending"] * 6))

    def test_job_is_found_although_sbatch_reported_a_failure(self):
        slurm = self.mock_slurm()
        self.create(COUNTING)
        (slurm.folder / "mute").touch()
        self.assertIn("Socket timed out", self.run_tutti("sweep submit s", 1).stderr)
        self.run_tutti("sweep submit s")
        self.assertEqual((len(slurm.tasks()), self.statuses()), (3, ["pending"] * 3))

    def test_refused_submission_leaves_the_runs_as_they_were(self):
        slurm = self.mock_slurm()
        self.create(COUNTING)
        (slurm.folder / "refuse").touch()
        self.assertIn("invalid partition", self.run_tutti("sweep submit s", 1).stderr)
        self.assertEqual(self.statuses(), ["init"] * 3)

    def test_requeued_or_given_up_job_runs_nothing(self):
        slurm = self.mock_slurm()
        ids = self.create(COUNTING, "--top 1")
        self.run_tutti("sweep submit s")
        [lost] = slurm.tasks()
        slurm.forget()
        self.assertIn("vanished", self.runs()[0]["reason"])
        self.run_tutti("sweep submit s --only failed")
        [second] = slurm.tasks()
        self.assertEqual([slurm.run(task) for task in (lost, second, second)], [1, 0, 1])
        self.assertEqual((self.ran(), self.statuses()), (ids, ["completed"]))

    def test_reused_id_is_neither_believed_nor_cancelled(self):
        slurm = self.mock_slurm()
        self.create(COUNTING, "--top 1")
        self.run_tutti("sweep submit s")
        slurm.show([["a-neighbour", "0", slurm.tasks()[0][2], "RUNNING", "None"]])
        self.assertEqual(self.statuses(), ["failed"])
        self.run_tutti("sweep cancel s")
        self.assertEqual(slurm.calls("scancel"), [])

    def test_nothing_is_submitted_or_taken_for_lost_while_slurm_is_down(self):
        slurm = self.mock_slurm()
        self.create(COUNTING)
        self.run_tutti("sweep submit s 1")
        (slurm.folder / "down").touch()
        self.assertIn("may have vanished", self.run_tutti("sweep status s").stderr)
        self.assertEqual(self.statuses(), ["pending", "init", "init"])
        self.run_tutti("sweep submit s --only init,failed", 1)
        self.assertEqual(len(slurm.tasks()), 1)

    def test_status_asks_once_and_keeps_what_slurm_forgets(self):
        slurm = self.mock_slurm(max_array=2)
        self.create(COUNTING, "--top 6")
        self.run_tutti("sweep submit s")
        states = ["RUNNING", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "CANCELLED", "CANCELLED"]
        tasks = [[*task[:3], state, "None"] for task, state in zip(slurm.tasks(), states, strict=True)]
        slurm.show([*tasks[:4], [tasks[4][0], "0-1%2", *tasks[4][2:]]])
        before = len(slurm.calls(""))
        ended = ["timeout", "oom", "failed", "cancelled", "cancelled"]
        self.assertEqual(self.statuses(), ["running", *ended])
        self.assertEqual(len(slurm.calls("")), before + 1)
        slurm.forget()
        self.assertEqual(self.statuses(), ["failed", *ended])

    def test_one_cap_holds_over_arrays_and_submits(self):
        slurm = self.mock_slurm(max_array=2)
        self.create(COUNTING, "--top 3 --gpus 2,4")
        self.run_tutti("sweep submit s 1 2 3 --max-jobs 2")
        self.run_tutti("sweep submit s --max-jobs 2")
        flags = [slurm.flags(job) for job in range(100, 104)]
        self.assertEqual([each["--array"] for each in flags], ["0-1%2", "0-0%2"] * 2)
        self.assertEqual(
            [each.get("--dependency") for each in flags],
            [None, "afterany:100", "afterany:100:101", "afterany:100:101:102"],
        )
        self.assertIn("#SBATCH --nodes=2\n", (slurm.folder / "jobs/102/script").read_text())

    def test_dry_run_changes_nothing(self):
        slurm = self.mock_slurm()
        self.create(COUNTING)
        self.assertIn("sbatch --parsable", self.run_tutti("sweep submit s --dry-run").stdout)
        (slurm.folder / "scontrol").write_text("#!/bin/sh\nexit 1\n")
        self.run_tutti("sweep submit s --dry-run")
        self.assertIn("--local", self.run_tutti("sweep submit s", 2).stderr)
        self.assertEqual((slurm.calls("sbatch"), list(self.folder.glob("s/*/attempt-*"))), ([], []))


class LocalRunner(SweepTest):
    def test_time_limit_and_failures(self):
        ends = "*/001-*) sleep 100;; */002-*) echo 'CUDA out of memory'; exit 1;; */003-*) exit 7;;"
        self.create(f"case $SWEEP_RUN in {ends} esac", "--top 4")
        self.run_tutti("sweep submit s 1 --local --time-limit 0:01", 1)
        self.run_tutti("sweep submit s --local --max-jobs 3", 1)
        self.assertEqual(self.statuses(), ["timeout", "oom", "failed", "completed"])
        self.assertEqual(self.runs()[2]["reason"], "exit status 7")

    def test_time_limit_that_was_edited_in(self):
        names = self.create("sleep 100")

        def edit(name, flags):
            script = self.folder / "s" / name / "job.slurm"
            script.write_text(re.sub(r"(?m)^#SBATCH (--time|-t).*", f"#SBATCH {flags}", script.read_text()))

        edit(names[2], "-t soon")
        self.assertIn('job.slurm: the time limit "soon"', self.run_tutti("sweep submit s --local", 2).stderr)
        self.assertEqual(self.statuses(), ["init"] * 3)
        for name, flags in zip(names, ["-t 0:01", "--time=9 -t0:01 --time-min=5", "--time '0:01' # -t 9"], strict=True):
            edit(name, flags)
        self.run_tutti("sweep submit s --local --max-jobs 3", 1)
        self.assertEqual(self.statuses(), ["timeout"] * 3)

    def test_job_outlives_its_killed_runner_and_can_be_cancelled(self):
        ids = self.create(f"{COUNTING}; [[ $SWEEP_RUN != */001-* ]] || sleep 100")
        runner = subprocess.Popen([BINARY, "sweep", "submit", "s", "--local"], cwd=self.folder)
        self.addCleanup(self.run_tutti, "sweep cancel s")
        self.wait_until(lambda: (self.folder / "ran").exists())
        self.assertEqual(self.statuses(), ["running", "pending", "pending"])
        runner.kill()
        runner.wait()
        self.assertEqual(self.statuses(), ["running", "init", "init"])
        self.run_tutti("sweep submit s --local")
        self.run_tutti("sweep cancel s")
        self.wait_until(lambda: self.statuses() == ["cancelled", "completed", "completed"])
        self.assertEqual(self.ran(), ids)


if __name__ == "__main__":
    unittest.main()
