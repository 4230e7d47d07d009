import subprocess
import sys
from pathlib import Path

import pytest

# The timer's thread can send its signal only if the call has released the GIL.
PROGRAM = """
import os, signal, threading, tutti
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    tutti.{}
except KeyboardInterrupt:
    print(tutti.predict(model="gpt2", cluster="h100", seq_len=64)["fits"])
"""
LONG_CALLS = [
    "plan(model='deepseek-v3', gpus=[2048] * 1000, seq_len=4096, global_batch=15360, exhaustive=True)",
    "predict(runs='runs.csv', model='llama-3-70b', cluster='h100', seq_len=1024)",
    "Job(model='llama-3-70b', gpus=4096, tp=8, pp=4, seq_len=64, micro_batches=4).workload().save('ranks', 'chakra')",
]


@pytest.mark.parametrize("call", LONG_CALLS)
def test_a_long_call_releases_the_gil_and_answers_ctrl_c(call: str, tmp_path: Path) -> None:
    (tmp_path / "runs.csv").write_text("pp,vpp,micro_batches\n" + "16,5,65536\n" * 10_000)
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM.format(call)], cwd=tmp_path, text=True, timeout=60)
    assert printed == "True\n"
    assert not (tmp_path / "ranks").exists()
