"""Opens the HTML pages in headless Chromium, and clicks."""

import json
import math
import os
import re
import shlex
import subprocess
import sys
import unittest

from browser import CHROMIUM, Browser
from page_checks import check_colours, check_opening, check_phone
from program import BINARY, ProgramTest

SMALL = "--model llama-3-8b --cluster h100 --gpus 16 --seq-len 4096 --global-batch 32"
TINY = "--layers 2 --hidden 64 --ffn 128 --heads 4 --vocab 256 --seq-len 32 --global-batch 4"
CURVES = "[...document.querySelectorAll('polyline')].map((e) => [...e.points].map(({x, y}) => [x, y]))"
PIXELS = "document.querySelector('canvas').toDataURL()"


class Pages(ProgramTest):
    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def show(self, line, status=0):
        self.printed = self.run_tutti(f"{line} --html page.html", status)
        return self.open_page()

    def open_page(self):
        page = self.folder / "page.html"
        self.assertLess(page.stat().st_size, 5_000_000)
        self.browser.open(page)
        self.assertEqual([url for url in self.browser.requests if not url.startswith("data:")], [page.as_uri()])
        self.assertNotRegex(self.browser.texts("main")[0], r"NaN|undefined|Infinity|\[object|false")
        check_opening(self, self.browser, self.printed.stdout)
        check_colours(self, self.browser)
        check_phone(self, self.browser)
        self.assertEqual(self.browser.errors, [])
        self.addCleanup(lambda: self.assertEqual(self.browser.errors, []))
        return self.browser

    def answer(self, kind="remark"):
        [text] = self.browser.texts(f".answer.{kind}")
        return text.replace("\u00a0", " ")

    def column(self, title):
        return self.browser.texts(f"tbody tr:not(.detail) td:nth-child({self.browser.texts('th').index(title) + 1})")

    def filter_by(self, text):
        """What the page then says beside the filter."""
        self.browser.evaluate("document.querySelector('input').value = ''")
        self.browser.click("input")
        self.browser.call("Input.insertText", text=text)
        return " ".join(self.browser.texts("input ~ span")).strip()

    def drawn(self):
        return json.loads(self.browser.texts("#result")[0])

    def test_plan_sorts_filters_and_gives_a_command_that_works(self):
        page = self.show(f"plan {SMALL}")
        command = page.texts("code")[0].removeprefix("tutti ")
        self.assertEqual(self.data(command)["step_time_s"], self.data(f"plan {SMALL}")["layouts"][0]["step_time_s"])
        page.click("th", "GiB")
        memory = list(map(float, self.column("GiB")))
        self.assertEqual(memory, sorted(memory))
        self.filter_by("tp=4 pp>1")
        self.assertEqual(set(self.column("tp")), {"4"})
        self.assertNotIn("1", self.column("pp"))
        page.click("tr.opens")
        self.assertIn("--tp 4", page.texts("code")[0])

    def test_a_plan_names_the_whole_layout_and_brings_out_the_pareto_front(self):
        page = self.show(f"plan {SMALL} --cp 2 --tokens 10M --why tp=8")
        degrees = dict(re.findall(r"\b(dp|tp|pp|cp) (\d+)", self.answer()))
        self.assertEqual((math.prod(map(int, degrees.values())), degrees["cp"]), (16, "2"))
        self.assertRegex(page.texts("header")[0], r"Training takes [1-9][\d.]* minutes")
        points = [(each["step_time_s"], round(each["peak_memory_gib"], 1)) for each in self.drawn()["layouts"]]
        front = [
            place
            for place, point in enumerate(points, 1)
            if not any(other != point and other[0] <= point[0] and other[1] <= point[1] for other in points)
        ]
        self.assertTrue(2 < len(front) < len(points) / 2)
        self.assertEqual(len(page.texts("circle.front")), len(front))
        self.assertEqual(len(page.texts("circle.beaten")), len(points) - len(front))
        self.filter_by("front=yes")
        self.assertEqual(list(map(int, self.column("#"))), front)

    def test_what_does_not_fit_says_so_first(self):
        job = "--model llama-3-8b --cluster h100 --gpus 1 --seq-len 4096 --global-batch 1"
        page = self.show(f"plan {job}", status=1)
        self.assertRegex(self.answer("bad"), r"^No layout fits")
        self.assertIn("What would help", page.texts("h2"))
        self.show(f"predict {job}")
        [excess] = re.findall(r"DOES NOT FIT, by (.* GiB)", self.printed.stdout)
        self.assertIn(f"does not fit: it needs {excess} more", self.answer("bad"))

    def test_a_page_names_what_is_not_modelled(self):
        (self.folder / "run.sh").write_text(
            "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 2 --hidden-size 64 --num-attention-heads 4 "
            "--seq-length 32 --micro-batch-size 1 --global-batch-size 8 --vocab-size 256 "
            "--max-position-embeddings 32 --no-such-flag\n"
        )
        page = self.show("predict --from run.sh --cluster h100")
        self.assertEqual(page.texts(".verdicts .bad"), ["Not understood or not modelled: --no-such-flag"])

    def test_a_recommendation_model_has_ranks_and_no_stages(self):
        job = "--framework dlrm --mini-batch-size 32 --arch-embedding-size 1000-2000-3000"
        for line in (f"predict {job} --gpus 2 --cluster h100", f"replay {job} --gpus 2 --ranks 2 --cluster h100"):
            [text] = self.show(line).texts("main")
            self.assertIn("mean of the ranks", text)
            self.assertNotRegex(text, "stage|bubble")

    def test_a_server_says_that_requests_queue(self):
        load = "--framework vllm --model llama-3-8b --cluster h100 --prompt-len 2000 --output-len 200"
        page = self.show(f"predict {load} --concurrency 600")
        [queue] = re.findall(r"^Queue +(.*)", self.printed.stdout, re.MULTILINE)
        self.assertIn(queue, page.texts(".verdicts .bad")[0])
        self.show(f"plan {load} --gpus 1 --max-tpot-ms 0.1", status=1)
        self.assertRegex(self.answer("bad"), r"^No layout meets the limits")

    def test_serving_plan_draws_both_frontiers_and_gives_a_command_that_works(self):
        load = "--framework vllm --model llama-3-8b --cluster h100 --prompt-len 2000 --output-len 200"
        page = self.show(f"plan {load} --gpus 4 --max-tpot-ms 10")
        self.assertIn("tokens a second for one user", page.texts("svg text"))
        self.assertEqual([len(page.texts(each)) for each in ("polyline", "circle.ring", "line.limit")], [2, 1, 1])
        self.assertEqual(len(page.texts("circle:not(.ring)")), len(self.drawn()["frontier"]))
        page = self.show(f"plan {load} --gpus 4 --max-tpot-ms 10 --no-disaggregated")
        best = self.drawn()["layouts"][0]
        page = self.show(page.texts("code")[0].removeprefix("tutti "))
        self.assertEqual(self.drawn()["tpot_ms"], best["tpot_ms"])
        self.assertIn("median error", page.texts("main")[0])

    def test_explain_marks_the_slow_worker_and_draws_both_steps(self):
        rows = [f"{step},{dp},<b>h{dp},forward,0,{1 + (dp == 2)}" for step in range(4) for dp in range(3)]
        (self.folder / "timers.csv").write_text("\n".join(["step,dp,host,op,start_s,duration_s", *rows]))
        for job, expected in (("", "all causes fixed"), (SMALL, "The predicted step")):
            page = self.show(f"explain timers.csv {job}")
            self.assertIn("on <b>h2 is slow", page.texts(".verdicts .bad")[0])
            self.assertIn(expected, page.texts("main")[0])
            self.assertEqual([len(page.texts(each)) for each in ("rect.suspect", "canvas")], [1, 2])
        page.click("button", "step by step")
        self.assertIn("dp 2, stage 0", page.texts("svg text"))

    def test_explain_keeps_the_suspect_among_many_hosts(self):
        rows = [f"{step},{dp},h{dp // 2},forward,0,{1 + (dp == 301)}" for step in range(4) for dp in range(400)]
        (self.folder / "timers.csv").write_text("\n".join(["step,dp,host,op,start_s,duration_s", *rows]))
        page = self.show("explain timers.csv")
        self.assertEqual([len(page.texts(each)) for each in (".map rect", "rect.suspect")], [128, 1])
        self.assertEqual(page.texts(".map text.bad"), ["h150"])
        self.assertIn("64 of 200 rows", page.texts("main")[0])

    def test_the_filter_takes_relations_and_units_and_names_what_it_does_not(self):
        self.show(f"plan {SMALL} --max-pp 1 --max-cp 1")
        layouts = self.drawn()["layouts"]
        for text, test in {
            "tp>=4": lambda layout: layout["tp"] >= 4,
            "tp != 8, ZeRO==1": lambda layout: layout["tp"] != 8 and layout["zero_stage"] == 1,
            "GiB <= 40 GiB": lambda layout: layout["peak_memory_gib"] <= 40,
            "tp=2 GiB < 40": lambda layout: layout["tp"] == 2 and layout["peak_memory_gib"] < 40,
            "step<1500ms": lambda layout: layout["step_time_s"] < 1.5,
            "MFU>35%": lambda layout: layout["mfu"] > 0.35,
            "tok/s/GPU>6,000": lambda layout: layout["tokens_per_s_per_gpu"] > 6000,
            "recompute!=full": lambda layout: layout["recompute"] != "full",
        }.items():
            matching = sum(map(test, layouts))
            self.assertTrue(0 < matching < len(layouts), text)
            self.assertEqual(self.filter_by(text), f"{min(25, matching)} of {matching:,} shown", text)
        self.assertEqual(self.filter_by("tp>64"), f"None of {len(layouts):,} matches")
        self.assertIn("no column has that title", self.filter_by("speed>4"))
        self.assertIn("step has no unit gib", self.filter_by("step<2GiB"))
        self.assertIn("tp takes a number", self.filter_by("tp=>4"))

    def test_plans_of_several_batches_compare_by_throughput(self):
        job = "--model llama-3-8b --cluster h100 --gpus 16 --seq-len 4096 --max-pp 1 --max-cp 1 --tp 2"
        page = self.show(f"plan {job} --batch-tokens 256Ki,512Ki,256Ki")
        self.assertIn("Throughput against memory", page.texts("h2"))
        rates = [int(text.replace(",", "")) for text in self.column("tok/s/GPU")]
        self.assertEqual(rates, sorted(rates, reverse=True))
        heights = page.evaluate("[...document.querySelectorAll('circle')].map((e) => e.cy.baseVal.value)")
        self.assertEqual(page.evaluate("document.querySelector('.ring').cy.baseVal.value"), min(heights))

    def test_a_plan_of_several_counts_draws_the_scaling_curve(self):
        page = self.show(f"plan {SMALL} --gpus 32,1,8,16 --max-pp 1 --max-cp 1")
        self.assertRegex(self.answer(), r"^The fastest choice is 32 GPUs")
        self.assertEqual(page.texts(".verdicts .bad"), ["On 1 GPU, no layout fits."])
        ideal, predicted = page.evaluate(CURVES)[:2]
        self.assertEqual([x for x, _ in predicted], sorted(x for x, _ in ideal))
        self.assertEqual(len(predicted), 3)
        self.assertAlmostEqual(predicted[0][1], ideal[0][1], delta=0.01)
        # Both axes are logarithmic, so each doubling of the GPUs raises the ideal by as much. Up is less.
        self.assertAlmostEqual(ideal[0][1] - ideal[1][1], ideal[1][1] - ideal[2][1], delta=0.01)
        self.assertGreater(predicted[2][1], ideal[2][1])

    def test_clusters_stand_side_by_side_as_in_the_terminal(self):
        line = f"plan {SMALL} --cluster a100,b200 --gpus 8,16 --max-pp 1 --max-cp 1 --tokens 1T --gpu-hour-price 1,9"
        page = self.show(line)
        plan = self.data(line)
        fastest, cheapest = (plan["layouts"][plan["side_by_side"][key]] for key in ("fastest", "cheapest"))
        self.assertIn(f"The fastest choice is {fastest['gpus']} GPUs of {fastest['cluster']},", self.answer())
        self.assertIn(f"cheapest is {cheapest['gpus']} GPUs of {cheapest['cluster']},", page.texts(".verdicts")[0])
        self.assertEqual(list(map(len, page.evaluate(CURVES))), [2] * 8)
        spent = [layout["with_failures"] for layout in plan["layouts"]]
        bars = [float(text.split()[0].replace(",", "")) for text in page.texts(".bars div + span")]
        for shown, figure in zip(bars, [each[key] for key in ("days", "cost") for each in spent], strict=True):
            self.assertAlmostEqual(shown / figure, 1, delta=0.005)
        page.click("td", "b200")
        command = page.texts("code")[-1].removeprefix("tutti ")
        self.assertEqual(self.data(command)["step_time_s"], plan["layouts"][2]["step_time_s"])

    def test_a_prediction_says_what_would_help_and_what_failures_cost(self):
        line = f"predict {SMALL} --tp 4 --zero-stage 1 --tokens 1T"
        page = self.show(line)
        prediction = self.data(line)
        [training, help_most] = page.texts(".verdicts li")
        self.assertIn(f"{prediction['with_failures']['days']:.1f} days with failures", training)
        self.assertIn(f"Twice the {prediction['would_help'][0]['resource']} would help most", help_most)
        self.assertLessEqual({each["resource"] for each in prediction["would_help"]}, set(page.texts(".bars span")))
        self.assertIn(f"{prediction['tflops_per_gpu']:.0f}", page.texts(".figure b"))
        self.assertIn(prediction["with_failures"]["assumes"], page.texts("p"))

    def test_a_run_that_fails_too_often_is_said_never_to_end(self):
        page = self.show(f"plan {SMALL} --gpus 8,32 --max-pp 1 --max-cp 1 --tokens 1T --gpu-mtbf-hours 0.3")
        self.assertRegex(self.answer(), r"^The fastest choice is 8 GPUs")
        self.assertRegex(page.texts(".verdicts .bad")[0], r"^On 32 GPUs, the training never ends")
        self.assertEqual(page.texts(".bars div + span").count("never"), 2)

    def test_a_plan_for_padded_sequences_draws_the_time_that_it_ranks_by(self):
        line = f"plan {SMALL} --max-pp 1 --max-cp 1 --samples 1M --mean-length 256"
        self.show(line)
        self.assertIn("at the mean length of 256 tokens", self.answer())
        self.assertEqual(self.column("front")[0], "yes")
        page = self.show(f"{line} --gpus 8,32")
        few, many = (layout["gpu_hours"] for layout in self.data(f"{line} --gpus 8,32")["layouts"])
        self.assertIn(f"{few / many:.1%} of ideal scaling", page.texts(".verdicts li")[-1])

    def test_a_plan_for_16384_gpus_says_what_it_leaves_out(self):
        job = "--model qwen3-235b-a22b --cluster h200 --gpus 16384 --seq-len 4096 --global-batch 16384"
        page = self.show(f"plan {job} --max-pp 8 --max-vpp 2 --tokens 15T")
        self.assertEqual(len(self.drawn()["layouts"]), 30)
        self.assertIn(f"{self.drawn()['outranked']:,}", page.texts("td"))
        self.assertIn("etp", page.texts("th"))

    def test_a_page_has_the_warnings(self):
        page = self.show(f"predict {TINY} --gpus 2 --framework fsdp2 --overlap --cluster cpu")
        warnings = page.texts(".warnings p")
        self.assertIn("add --no-overlap", warnings[-1])
        self.assertEqual(" ".join(f"warning: {each}" for each in warnings).split(), self.printed.stderr.split())

    def test_the_timeline_has_the_calls_within_passes(self):
        job = "--model mixtral-8x7b --cluster h100 --gpus 64 --seq-len 4096 --global-batch 16"
        line = f"predict {job} --tp 2 --cp 2 --ep 4 --pp 2 --sequence-parallel --zero-stage 1"
        page = self.show(line)
        self.assertLessEqual({"forward", "tp traffic", "cp traffic", "ep traffic"}, set(page.texts(".legend span")))
        timeline = self.drawn()["drawings"]["timeline"]
        self.assertAlmostEqual(timeline["ticks"] * timeline["tick_s"] / self.drawn()["step_time_s"], 1, delta=0.01)
        colours = page.evaluate("[...document.querySelector('.split').children].map((e) => e.style.background)")
        self.assertEqual(len(set(colours)), len(colours))
        table = self.printed.stdout.split("Sent by a GPU")[1].split("  total")[0].splitlines()[1:]
        self.assertEqual(self.column("calls"), [row.split()[2] for row in table])

    def test_a_prediction_for_16384_gpus_zooms_and_turns_dark(self):
        job = "--model llama-3.1-405b --cluster h100 --gpus 16384 --seq-len 8192 --global-batch 32768"
        page = self.show(f"predict {job} --tp 8 --pp 16 --vpp 8 --sequence-parallel --zero-stage 1 --overlap")
        self.assertLessEqual(
            {"Timeline", "Memory per stage", "Traffic between nodes", "Message sizes"}, set(page.texts("h2"))
        )
        self.assertIn("inside the pass's bar", page.texts("main")[0])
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
        modelled = "Memory per stage of the job, as modelled"
        self.assertLessEqual({"Timeline", "Operations", modelled, "Message sizes"}, set(page.texts("h2")))
        self.assertIn("4 sequences of 32 tokens", page.texts("h1")[0])
        self.assertIn("pp 2", page.texts("header .muted")[0])
        page.click("button", "calls")
        self.assertIn("calls", page.texts("svg text"))

    def test_bench_draws_the_expected_curve(self):
        page = self.show("bench all_reduce -b 1K -e 64K -f 4 -n 3 --ranks 2 --cluster cpu")
        self.assertEqual(len(page.texts("circle")), 2 * 4)
        self.assertEqual(list(map(len, page.evaluate(CURVES))), [4] * 4)

    def test_bench_opens_with_slow(self):
        page = self.show("bench all_reduce,all_gather --sizes 16M -n 1 -w 0 --ranks 2 --cluster b200")
        self.assertRegex(self.answer("bad"), r"^The benchmark is slow")
        self.assertEqual([text.split(",")[0] for text in page.texts(".verdicts .bad")], ["all_reduce", "all_gather"])

    def test_bench_draws_each_kind_of_measurement(self):
        def bench(line):
            page = self.show(f"bench {line} -n 2 -w 1 --ranks 2")
            return list(dict.fromkeys(page.texts(".legend span")))

        self.assertEqual(bench("all_reduce,all_gather --sizes 1K"), ["all_reduce", "all_gather"])
        self.assertEqual(bench("all_reduce --sizes 4K,8K --bits 32,8"), ["all_reduce", "all_reduce, in 8 bits"])
        self.assertEqual(self.column("bits"), ["\u2013", "\u2013", "8", "8"])
        self.assertGreater(float(self.column("rms error")[-1]), 0)
        self.assertIn("beside 1 x matmul", bench("all_reduce --sizes 4K --beside matmul --matmul 32")[1])
        # JavaScript and Python may round a half to different sides.
        overlap = self.drawn()["results"][0]["overlap"]["overlap"]
        self.assertIn(self.column("overlap"), [[f"{overlap + nudge:.1%}"] for nudge in (-1e-9, 1e-9)])
        self.assertEqual(bench("pt2pt --sizes 4K")[:2], ["pt2pt, one way", "pt2pt, both ways"])
        self.assertEqual(self.browser.texts(".figure b")[:1], self.column("bandwidth one way"))
        self.assertEqual(bench("matmul --matmul 32"), [])
        self.assertIn("FLOP/s", self.browser.texts(".figure b")[0])
        self.assertNotIn("bandwidth", self.browser.texts("main")[0])

    def test_slow_rates_and_long_names_stay_readable(self):
        page = self.show(f"predict {TINY} --cluster h100")
        self.assertEqual(page.evaluate("[8.01e-7, 2.5e-5, 40].map(rate)"), ["801 B/s", "25 kB/s", "40 GB/s"])
        hosts = [f"gpu-cluster-prod-node00{number}.example.org" for number in (70, 80)]
        self.assertEqual(page.evaluate(f"shortNames({hosts})"), ["\u2026node0070\u2026", "\u2026node0080\u2026"])

    def test_diagnose_draws_its_heat_map(self):
        # A busy machine may be found unhealthy, and must be drawn either way.
        self.printed = subprocess.run(
            [BINARY, "diagnose", "--ranks", "3", "--html", "page.html"],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=300,
        )
        self.open_page()
        self.assertEqual("not healthy" in self.browser.texts(".answer")[0], self.printed.returncode == 1)
        self.assertIn("Bandwidth, rank by rank", self.browser.texts("h2"))
        self.assertLessEqual({"rank 0", "rank 1", "rank 2"}, set(self.browser.texts("svg text")))

    def test_diagnose_draws_existing_logs(self):
        for one, other in (("a1", "a2"), ("a1", "a3"), ("a2", "a3")):
            ranks = f"# Rank 0 Pid 1 on {one} device 0 [0x1] A\n# Rank 1 Pid 1 on {other} device 0 [0x1] A\n"
            row = "8388608 2097152 float sum -1 800.0 10.49 10.49 0 800.0 10.49 10.49 0\n"
            (self.folder / f"{one}_{other}.log").write_text(f"# nThread 1\n{ranks}{row}")
        page = self.show("diagnose .")
        self.assertLessEqual({"a1", "a2", "a3"}, set(page.texts("svg text")))
        self.assertEqual(self.column("state"), ["healthy"] * 3)
        self.assertIn("is healthy", self.answer("good"))
        for other in ("a1", "a2", "a3"):
            ranks = f"# Rank 0 Pid 1 on a4 device 0 [0x1] A\n# Rank 1 Pid 1 on {other} device 0 [0x1] A\n"
            row = "8388608 2097152 float sum -1 8000.0 1.05 1.05 0 8000.0 1.05 1.05 0\n"
            (self.folder / f"a4_{other}.log").write_text(f"# nThread 1\n{ranks}{row}")
        (self.folder / "page.html").unlink()
        self.show("diagnose .", status=1)
        self.assertIn("1 host is suspect: a4", self.answer("bad"))

    def test_explain_draws_a_logs_steps(self):
        lines = (
            f"iteration {n}/ 9 | elapsed time per iteration (ms): {900 if n == 5 else 100} |\n" for n in range(1, 10)
        )
        (self.folder / "train.log").write_text("".join(lines))
        page = self.show("explain train.log")
        self.assertRegex(self.answer(), r"^A step takes 100 ms")
        self.assertIn("1 spike", page.texts(".verdicts .bad")[0])
        self.assertEqual(len(page.texts("svg circle")), 8)

    def test_explain_opens_with_the_rank_that_a_job_hangs_on(self):
        lines = (
            f"[rank{rank}]:[E ProcessGroupNCCL.cpp:563] [Rank {rank}] Watchdog caught collective operation timeout: "
            "WorkNCCL(SeqNum=88, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, Timeout(ms)=600000) ran for 600001 "
            "milliseconds before timing out.\n"
            for rank in (0, 1, 3)
        )
        (self.folder / "stderr.log").write_text("".join(lines))
        self.show("explain stderr.log")
        self.assertRegex(self.answer("bad"), r"^Rank 2 never arrived")

    def test_a_sweeps_report(self):
        self.run_tutti(f"sweep create runs {TINY} --cluster cpu --gpus 2 --top 2 --template replay")
        self.run_tutti("sweep submit runs --local")
        page = self.show("sweep report runs")
        self.assertEqual(page.texts("td").count("completed"), 2)
        self.assertEqual(len(page.texts("circle")), 2)
        self.assertIn("Shortest step", page.texts(".figure span"))

    def test_a_network_sweeps_report(self):
        self.run_tutti("sweep create runs --cluster cpu --bench all_reduce --nodes 2 --args '-b 1K -e 4K -f 4 -n 2'")
        self.run_tutti("sweep submit runs --local")
        page = self.show("sweep report runs")
        self.assertEqual(self.column("size"), ["1 KiB", "4 KiB"])
        self.assertEqual(len(page.texts("circle")), 2)

    def test_a_sweep_whose_runs_all_failed_says_so(self):
        self.run_tutti(f"sweep create runs {TINY} --cluster cpu --gpus 2 --top 1 --command false")
        self.run_tutti("sweep submit runs --local", 1)
        self.show("sweep report runs")
        self.assertEqual(self.answer("bad"), "Every run has failed.")

    def test_a_log_of_another_batch_does_not_win_a_sweep(self):
        line = " iteration 9/ 9 | elapsed time per iteration (ms): 1.0 | global batch size: 1 |"
        (self.folder / "log").write_text(line + "\n")
        self.run_tutti(f"sweep create runs {TINY} --cluster cpu --gpus 2 --top 1 --command 'cat log'")
        self.run_tutti("sweep submit runs --local")
        page = self.show("sweep report runs")
        self.assertEqual(page.texts(".figure b"), ["1 of 1"])
        self.assertEqual(self.answer(), "No run has timed the job that was planned.")


if __name__ == "__main__":
    if CHROMIUM is None:
        print("Chromium is not installed")
        sys.exit(1 if os.environ.get("CI") else 77)
    unittest.main()
