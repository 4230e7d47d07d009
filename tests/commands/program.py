"""Runs the built binary in a scratch folder."""

import json
import os
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TUTTI", PROJECT / "build/bin/tutti")).resolve()


class ProgramTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def run_tutti(self, line, status=0):
        done = subprocess.run(
            [BINARY, *shlex.split(line)], cwd=self.folder, capture_output=True, text=True, timeout=300
        )
        self.assertEqual(done.returncode, status, f"tutti {line}\n{done.stderr}")
        return done

    def data(self, line, status=0):
        return json.loads(self.run_tutti(line + " --format json", status).stdout)
