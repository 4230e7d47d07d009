"""Runs the commands that the docs show in ```sh blocks, a page at a time, and follows their links."""

import os
import re
import subprocess
import tempfile
import unittest

from program import BINARY, PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]


class Docs(unittest.TestCase):
    def test_commands_run(self):
        environment = os.environ | {"PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"}
        scripts = {page: re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL) for page in PAGES}
        self.assertGreater(sum(map(len, scripts.values())), 10)
        for page, blocks in scripts.items():
            with self.subTest(page=str(page.relative_to(PROJECT))), tempfile.TemporaryDirectory() as scratch:
                command = ["bash", "-e", "-c", "".join(blocks)]
                done = subprocess.run(
                    command, cwd=scratch, env=environment, capture_output=True, text=True, timeout=300
                )
                self.assertEqual(done.returncode, 0, done.stderr)

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
                self.assertTrue((page.parent / target).exists(), f"{page}: {target}")


if __name__ == "__main__":
    unittest.main()
