"""Runs each check in a process of its own, since the frameworks change PyTorch's state and two share a name."""

import argparse
import contextlib
import io
import logging
import os
import random
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator

import with_deepspeed
import with_megatron
import with_torchtitan
import with_transformers
from jobs import Case

Check = Callable[[random.Random], Iterator[Case]]
CHECKS: dict[str, Check] = {
    "megatron": with_megatron.cases,
    "torchtitan": with_torchtitan.toml_cases,
    "torchtitan-recipe": with_torchtitan.recipe_cases,
    "deepspeed": with_deepspeed.cases,
    "transformers": with_transformers.cases,
}


def fault_of(case: Case) -> str | None:
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            case.load()
    except SystemExit:
        return said.getvalue().strip().splitlines()[-1]
    except Exception as error:
        place = [each for each in traceback.extract_tb(error.__traceback__) if "/torch/" not in each.filename][-1]
        return f"{place.filename.split('site-packages/')[-1]}, line {place.lineno}: {type(error).__name__}: {error}"
    return None


def run(name: str, count: int, seed: int) -> bool:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    failed = tried = 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for case in CHECKS[name](random.Random(seed)):
            if fault := fault_of(case):
                failed += 1
                print(f"tutti {case.command}\n  {fault[:500]}", flush=True)
            tried += 1
            if tried == count:
                break
    print(f"{name}: {tried - failed} of {tried} exports pass", flush=True)
    return failed == 0 and tried > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", choices=list(CHECKS))
    parser.add_argument("--jobs", type=int, default=100, help="exports for each check, at most")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if len(arguments.checks) == 1:
        return 0 if run(arguments.checks[0], arguments.jobs, arguments.seed) else 1
    command = [sys.executable, os.path.abspath(__file__), f"--jobs={arguments.jobs}", f"--seed={arguments.seed}"]
    return max(subprocess.run([*command, name], check=False).returncode != 0 for name in arguments.checks or CHECKS)


if __name__ == "__main__":
    sys.exit(main())
