"""Stands in for sbatch, squeue, scontrol and scancel. Jobs run only when a test says so."""

import os
import re
import subprocess

# sbatch only files its words and its script, under the next id that is free.
PROGRAMS = {
    "sbatch": """
[[ -e refuse ]] && { echo 'sbatch: error: invalid partition' >&2; exit 1; }
id=100; until mkdir jobs/$id 2>/dev/null; do ((++id)); done
cat >jobs/$id/script; printf '%s\\0' "$@" >jobs/$id/words
for word; do case $word in --job-name=*) name=${word#*=};; --array=*) last=${word#*=0-};; esac; done
for ((i = 0; i <= ${last%\\%*}; i++)); do echo "$name|$i|$id|PENDING|Priority"; done >>queue
[[ -e mute ]] && { echo 'sbatch: error: Socket timed out' >&2; exit 1; }
echo $id""",
    "squeue": "[[ -e down ]] && { echo 'Unable to contact slurm controller' >&2; exit 1; }\ncat queue",
    "scontrol": 'echo "MaxArraySize            = $(<max_array)"',
    "scancel": """
for word; do
  [[ $word == -* ]] || sed -i "s/|${word#*_}|${word%_*}|[A-Z]*|/|${word#*_}|${word%_*}|CANCELLED|/" queue
done
""",
}


class MockSlurm:
    def __init__(self, folder, max_array=1001):
        self.folder = folder
        (folder / "jobs").mkdir(parents=True)
        (folder / "max_array").write_text(str(max_array))
        self.forget()
        (folder / "calls").write_text("")
        for name, text in PROGRAMS.items():
            (folder / name).write_text(f'#!/bin/bash\ncd "${{0%/*}}"\necho {name} "$@" >>calls\n{text}\n')
            (folder / name).chmod(0o755)
        self.environment = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}

    def calls(self, program):
        return [line for line in (self.folder / "calls").read_text().splitlines() if line.startswith(program)]

    def tasks(self):
        """Each as name, index, job id, state and reason."""
        return [line.split("|") for line in (self.folder / "queue").read_text().splitlines()]

    def show(self, tasks):
        (self.folder / "queue").write_text("".join("|".join(task) + "\n" for task in tasks))

    def forget(self):
        self.show([])

    def flags(self, job):
        words = (self.folder / f"jobs/{job}/words").read_text().split("\0")
        return dict(word.split("=", 1) for word in words if "=" in word)

    def run(self, task):
        """Runs a task as slurmd would, and gives its exit status."""
        _, index, job, *_ = task
        flags = self.flags(job)
        variables = {"SLURM_ARRAY_TASK_ID": index, "SLURM_JOB_ID": job, "SLURM_JOB_NODELIST": "localhost"}
        with open(re.sub("%(.)", lambda sign: {"a": index, "%": "%"}[sign[1]], flags["--output"]), "a") as log:
            command = ["bash", self.folder / f"jobs/{job}/script"]
            return subprocess.run(command, env=os.environ | variables, stdout=log, stderr=log).returncode

    def run_all(self):
        for task in self.tasks():
            self.run(task)
        self.forget()
