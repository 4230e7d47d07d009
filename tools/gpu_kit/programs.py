"""Runs the kit's programs, alone or as ranks, until a deadline."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

KIT = Path(__file__).resolve().parent


class PartError(Exception):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class Ended(NamedTuple):
    statuses: list[int]
    output: str  # The end of what each process printed.

    def checked(self) -> str:
        if any(self.statuses):
            raise PartError(f"ended with status {', '.join(map(str, self.statuses))}", self.output)
        return self.output


class Programs:
    def __init__(self, device: str, scratch: Path) -> None:
        self.device = device
        self.scratch = scratch
        self.deadline = 0.0  # On the monotonic clock.
        self.from_pytorch: Mapping[str, str] = {}  # The variables that lead tutti to PyTorch's libraries.

    def python(self, script: str, *arguments: str) -> Any:
        """The JSON that one of the kit's scripts prints."""
        output = self._run([sys.executable, KIT / script, self.device, *arguments], [{}]).checked()
        return json.loads([line for line in output.splitlines() if line.startswith("{")][-1])

    def native(self, program: str | Path, *arguments: str | Path) -> Ended:
        return self._run([program, *arguments], [self._native_variables()])

    def ranks(self, count: int, program: Path, *arguments: str | Path) -> Ended:
        """NCCL lets ranks share a GPU only if it takes them for separate hosts. They then talk over loopback."""
        shared = self._native_variables() | {"TUTTI_WORLD_SIZE": str(count), "TUTTI_TOKEN": secrets.token_hex()}
        shared |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_NET": "Socket", "NCCL_DEBUG": "WARN"}
        each = [shared | {"TUTTI_RANK": str(rank), "NCCL_HOSTID": f"host-{rank}"} for rank in range(count)]
        return self._run([program, *arguments, "--transport", "nccl" if self.device == "cuda" else "gloo"], each)

    def tutti(self, *arguments: str | Path, ranks: int = 0) -> Any:
        """A command's result. It goes through a file, since both output streams are read as one."""
        result = self.scratch / "result.json"
        result.unlink(missing_ok=True)
        words = [*arguments, "--format", "json", "--output", result]
        program = KIT / "bin/tutti"
        output = (self.ranks(ranks, program, *words) if ranks else self.native(program, *words)).checked()
        warnings = [line for line in output.splitlines() if line.startswith("warning: ")]
        return json.loads(result.read_text()) | {"warnings": warnings}

    def _native_variables(self) -> dict[str, str]:
        own = os.environ.get("LD_LIBRARY_PATH", "")
        folders = [str(KIT / "lib"), self.from_pytorch.get("LD_LIBRARY_PATH", ""), own]
        # The last two are for bin/python, which tutti starts.
        paths = {"LD_LIBRARY_PATH": ":".join(filter(None, folders)), "KIT_LIBRARIES": own, "KIT_PYTHON": sys.executable}
        return {**self.from_pytorch, **paths}

    def _run(self, command: Sequence[str | Path], each: Sequence[Mapping[str, str]]) -> Ended:
        """Starts a process for each set of variables."""
        base = {name: value for name, value in os.environ.items() if not name.startswith(("TUTTI_", "NCCL_", "GLOO_"))}
        base["CUDA_VISIBLE_DEVICES"] = base.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        base |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        with ExitStack() as stack:
            logs = [stack.enter_context(tempfile.TemporaryFile(dir=self.scratch)) for _ in each]
            processes = []
            for variables, log in zip(each, logs, strict=True):
                process = subprocess.Popen(
                    command,
                    env={**base, **variables},
                    cwd=self.scratch,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                stack.callback(kill, process)
                processes.append(process)
            with suppress(subprocess.TimeoutExpired):
                for process in processes:
                    process.wait(max(0, self.deadline - time.monotonic()))
            statuses = [status for process in processes if (status := process.poll()) is not None]
            ends = [os.pread(log.fileno(), 8000, max(0, os.fstat(log.fileno()).st_size - 8000)) for log in logs]
        output = b"".join(ends).decode(errors="replace")
        if len(statuses) < len(processes):
            raise PartError("ran out of time", output)
        return Ended(statuses, output)


def kill(process: "subprocess.Popen[bytes]") -> None:
    """With its children. One that is stuck in the driver is left behind."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
