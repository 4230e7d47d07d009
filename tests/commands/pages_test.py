"""Opens the HTML pages in headless Chromium, and clicks."""

import os
import shlex
import subprocess
import sys
import unittest

from browser import CHROMIUM, Browser
from program import BINARY, ProgramTest

SMALL = "--model llama-3-8b --cluster h100 --gpus 16 --seq-len 4096 --global-batch 32"
TINY = "--layers 2 --hidden 64 --ffn 128 --heads 4 --vocab 256 --seq-len 32 --global-batch 4"
PIXELS = "document.querySelector('canvas').toDataURL()"


class Pages(ProgramTest):
    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def show(self, line):
        page = self.folder / "page.html"
        self.run_tutti(f"{line} --html page.html")
        self.assertLess(page.stat().st_size, 5_000_000)
        self.browser.open(page)
        self.assertEqual([url for url in self.browser.requests if not url.startswith("data:")], [page.as_uri()])
        self.assertNotRegex(self.browser.texts("main")[0], r"NaN|undefined|Infinity|\[object|false")
        self.addCleanup(lambda: self.assertEqual(self.browser.complaints, []))
        return self.browser

    def test_plan_sorts_filters_and_gives_a_command_that_works(self):
        page = self.show(f"plan {SMALL}")
        titles = page.texts("th")

        def column(title):
            return page.texts(f"tr.opens td:nth-child({titles.index(title) + 1})")

        command = page.texts("code")[0].removeprefix("tutti ")
        self.assertEqual(self.data(command)["step_time_s"], self.data(f"plan {SMALL}")["layouts"][0]["step_time_s"])
        page.click("th", "GiB")
        memory = list(map(float, column("GiB")))
        self.assertEqual(memory, sorted(memory))
        page.click("input")
        page.call("Input.insertText", text="tp=4 pp>1")
        self.assertEqual(set(column("tp")), {"4"})
        self.assertNotIn("1", column("pp"))
        page.click("tr.opens")
        self.assertIn("--tp 4", page.texts("code")[0])

    def test_a_prediction_for_16384_gpus_zooms_and_turns_dark(self):
        job = "--model llama-3.1-405b --cluster h100 --gpus 16384 --seq-len 8192 --global-batch 32768"
        page = self.show(f"predict {job} --tp 8 --pp 16 --vpp 8 --sequence-parallel --zero-stage 1 --overlap")
        self.assertLessEqual(
            {"Timeline", "Memory per stage", "Traffic between nodes", "Message sizes"}, set(page.texts("h2"))
        )
        whole = page.evaluate(PIXELS)
        page.click("button", "Zoom in")
        self.assertNotEqual(page.evaluate(PIXELS), whole)
        page.click("button", "Whole step")
        self.assertEqual(page.evaluate(PIXELS), whole)
        background = "getComputedStyle(document.body).backgroundColor"
        light = page.evaluate(background)
        page.click("button", "Light / dark")
        self.assertNotEqual(page.evaluate(background), light)
        self.assertNotEqual(page.evaluate(PIXELS), whole)

    def test_names_from_files_stay_text(self):
        name = "<img src=x onerror=alert(1)><!--<script>"
        self.run_tutti(f"workload {TINY} --tp 2 --to tutti --output w.json")
        stored = (self.folder / "w.json").read_text().replace('"name":"tp"', '"name":"</script><b id=marked>"')
        (self.folder / name).write_text(stored)
        page = self.show(f"predict {shlex.quote(name)} --cluster h100")
        self.assertIn(name, page.texts("h1")[0])
        self.assertIn("</script><b id=marked>", page.texts("td"))
        self.assertEqual(page.texts("img, #marked"), [])

    def test_replay(self):
        page = self.show(f"replay {TINY} --pp 2 --ranks 2 --check --cluster cpu")
        self.assertLessEqual({"Timeline", "Operations", "Memory per stage", "Message sizes"}, set(page.texts("h2")))
        page.click("button", "calls")
        self.assertIn("calls", page.texts("svg text"))

    def test_bench_draws_the_expected_curve(self):
        page = self.show("bench all_reduce -b 1K -e 64K -f 4 -n 3 --ranks 2 --cluster cpu")
        self.assertEqual(len(page.texts("circle")), 2 * 4)
        self.assertEqual(
            page.evaluate("[...document.querySelectorAll('polyline')].map((e) => e.points.length)"), [4] * 4
        )

    def test_diagnose_draws_its_heat_map(self):
        # A busy machine may be found unhealthy, and must be drawn either way.
        subprocess.run(
            [BINARY, "diagnose", "--ranks", "3", "--html", "page.html"],
            cwd=self.folder,
            capture_output=True,
            timeout=300,
        )
        self.browser.open(self.folder / "page.html")
        self.assertIn("Bandwidth, rank by rank", self.browser.texts("h2"))
        self.assertLessEqual({"rank 0", "rank 1", "rank 2"}, set(self.browser.texts("svg text")))
        self.assertEqual(self.browser.complaints, [])

    def test_a_sweeps_report(self):
        self.run_tutti(f"sweep create runs {TINY} --cluster cpu --gpus 2 --top 2 --template replay")
        self.run_tutti("sweep submit runs --local")
        page = self.show("sweep report runs")
        self.assertEqual(page.texts("td").count("completed"), 2)
        self.assertEqual(len(page.texts("circle")), 2)
        self.assertIn("Shortest step", page.texts(".figure span"))

    def test_a_log_of_another_batch_does_not_win_a_sweep(self):
        line = " iteration 9/ 9 | elapsed time per iteration (ms): 1.0 | global batch size: 1 |"
        (self.folder / "log").write_text(line + "\n")
        self.run_tutti(f"sweep create runs {TINY} --cluster cpu --gpus 2 --top 1 --command 'cat log'")
        self.run_tutti("sweep submit runs --local")
        page = self.show("sweep report runs")
        self.assertEqual(page.texts(".figure b"), ["1 of 1"])


if __name__ == "__main__":
    if CHROMIUM is None:
        print("Chromium is not installed")
        sys.exit(1 if os.environ.get("CI") else 77)
    unittest.main()
