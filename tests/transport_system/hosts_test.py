"""Faults on hosts that are network namespaces, two ranks to a host, over Gloo and MPI."""

import contextlib
import json
import os
import re
import select
import signal
import sys
import time
import unittest
from pathlib import Path

from hosts import FABRIC, Cluster, Unavailable

TUTTI = os.environ["TUTTI"]
TIMEOUT_S = 4
# Each of its ranks first touches 512 MiB, which can take a virtual machine seconds.
DIAGNOSE_TIMEOUT_S = 15
JOB = "--model gpt2 --layers 1 --hidden 16 --ffn 16 --heads 2 --vocab 64 --seq-len 16 --framework ddp --dp 6"
# Each prints its progress to a terminal alone, so a run is known to have results by what it has sent. The first result
# must take far fewer bytes than these.
BYTES_BEFORE_A_FAULT = 3e6
COMMANDS = {
    "bench": "bench all_reduce -b 64K -e 64K -n 1 -w 0 --cycles 1000000",
    "replay": f"replay {JOB} --steps 1000000 --warmups 0",
    "diagnose": "diagnose --link-bytes 256K --compute-seconds 0.001 --tolerance 0 --passes 100000",
    # Few buckets: beside a busy core each takes MPI some time slices, and a reduction must end within the timeout.
    "grad_reduce": "bench grad_reduce --model gpt2 --layers 40 --hidden 8 --ffn 8 --heads 2 --vocab 64 -n 2 -w 0 "
    f"--bucket-bytes {','.join(map(str, range(32768, 98304, 64)))}",
}
RESULTS = {"bench": "results", "replay": "steps_s", "diagnose": "ranks", "grad_reduce": "results"}
FAULTS = {
    "dies": lambda host: host.send_signal(signal.SIGKILL),
    "freezes": lambda host: host.send_signal(signal.SIGSTOP),
    "is cut off": lambda host: host.cut(),
    "loses the fabric": lambda host: host.cut(FABRIC),
}
WORDS = {"dies": "died", "freezes": "stopped answering", "is cut off": "stopped answering"}
SMALL = [TUTTI, "bench", "all_reduce", "-b", "8", "-e", "8", "--timeout", "60"]


def wait_until(condition, what):
    deadline = time.monotonic() + 90
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"still waiting for {what}")
        time.sleep(0.05)


def fabric_bytes(cluster):
    return json.loads(cluster.shell(f"ip -json -stats link show {FABRIC}-1"))[0]["stats64"]["rx"]["bytes"]


def listeners(host):
    """The addresses on which the host has TCP listeners, in the kernel's hexadecimal."""
    table = host.start(["cat", "/proc/net/tcp", "/proc/net/tcp6"])
    table.wait(60)
    return {cells[1].split(":")[0] for cells in map(str.split, table.stdout.splitlines()) if cells[3] == "0A"}


class Hosts(unittest.TestCase):
    def cluster(self, hosts=3):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        return stack.enter_context(Cluster(hosts, fabric=True))

    def command(self, name):
        timeout_s = DIAGNOSE_TIMEOUT_S if name == "diagnose" else TIMEOUT_S
        return [TUTTI, *COMMANDS[name].split(), "--timeout", str(timeout_s), "--format", "json"]

    def strike(self, cluster, processes, fault, victim):
        def has_results():
            self.assertEqual([process.stderr for process in processes if process.popen.poll() is not None], [])
            return fabric_bytes(cluster) > BYTES_BEFORE_A_FAULT

        wait_until(has_results, "the first results")
        fault(cluster.hosts[victim])

    def check_report(self, text, name, cluster, victim, words):
        report = json.loads(text)  # Two of them would not be JSON.
        self.assertTrue(report[RESULTS[name]])
        self.assertRegex(report["error"], rf"^ranks? [\d and]+ \(on {cluster.hosts[victim].name}\) ({words})")
        for other in set(cluster.hosts) - {cluster.hosts[victim]}:
            self.assertNotIn(other.name, report["error"])
        return report["error"]

    def over_gloo(self, name, fault, victim):
        cluster = self.cluster()
        ranks = cluster.start_ranks(self.command(name), env={"GLOO_SOCKET_IFNAME": FABRIC})
        self.strike(cluster, ranks, FAULTS[fault], victim)
        survivors = [process for rank, process in enumerate(ranks) if rank // 2 != victim or fault not in WORDS]
        self.assertEqual([process.wait(60) for process in survivors], [1] * len(survivors))
        printed = "".join(process.stdout for process in ranks)
        error = self.check_report(printed, name, cluster, victim, WORDS.get(fault, "lost the fabric"))
        self.assertEqual("".join(process.stderr for process in survivors).count(error), 1)
        return cluster, ranks

    def over_mpi(self, name, fault, victim, launch_host=0, words=None):
        cluster = self.cluster()
        result = cluster.folder / "result.json"
        to_file = ["--output", result] if fault == "dies" else []  # mpirun would cut long results.
        mpirun = cluster.mpirun([*self.command(name), *to_file], network=FABRIC, launch_host=launch_host)
        self.strike(cluster, [mpirun], FAULTS[fault], victim)
        wait_until(
            lambda: "tutti: " in mpirun.stderr and (result.exists() or mpirun.stdout.endswith("}\n")), "a report"
        )
        text = result.read_text() if to_file else mpirun.stdout
        self.check_report(text, name, cluster, victim, words or WORDS.get(fault, "lost the fabric"))

    def test_results_that_mpirun_no_longer_takes_do_not_hold_back_the_culprit(self):
        cluster = self.cluster()
        mpirun = cluster.mpirun(self.command("bench"), network=FABRIC, launch_host=1)
        self.strike(cluster, [mpirun], FAULTS["dies"], 0)
        wait_until(lambda: f"(on {cluster.hosts[0].name}) died" in mpirun.stderr, "the culprit")

    def test_the_side_that_is_cut_off_names_itself(self):
        cluster, ranks = self.over_gloo("bench", "is cut off", 0)
        self.assertEqual(ranks[0].wait(60), 1)
        self.assertIn(f"ranks 0 and 1 (on {cluster.hosts[0].name}) lost touch with the other 2 hosts", ranks[0].stderr)
        self.assertEqual(ranks[0].stdout, "")

    def test_mpirun_on_the_host_that_is_cut_off_still_has_the_results(self):
        self.over_mpi("bench", "is cut off", 0, words="lost touch with the other 2 hosts")

    def test_the_deputy_has_the_results_after_the_last_step(self):
        cluster = self.cluster()
        timeline = cluster.folder / "timeline"
        os.mkfifo(timeline)
        job = JOB.replace("--layers 1", "--layers 64").split()
        ranks = cluster.start_ranks([TUTTI, "replay", *job, "--steps", "1", "--timeline", timeline, "--format", "json"])
        # Rank 0 is held at writing more than the pipe takes.
        with open(timeline, "rb", buffering=0, opener=lambda path, _: os.open(path, os.O_RDWR)) as pipe:
            self.assertTrue(select.select([pipe], [], [], 90)[0])
            FAULTS["dies"](cluster.hosts[0])
            self.assertEqual(ranks[-1].wait(60), 1)
        self.check_report(ranks[-1].stdout, "replay", cluster, 0, "died")

    def test_an_infiniband_port_that_goes_down_is_named(self):
        cluster = self.cluster(2)
        for host in cluster.hosts:
            (cluster.folder / host.name / "infiniband/mlx5_0/ports/1").mkdir(parents=True)
            (cluster.folder / host.name / "infiniband/mlx5_0/ports/1/state").write_text("4: ACTIVE\n")
        with_ports = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0/$(hostname)" /sys/class && exec "$@"']
        command = [*with_ports, cluster.folder, *self.command("bench")]
        ranks = cluster.start_ranks(command, env={"GLOO_SOCKET_IFNAME": FABRIC})

        def take_down(host):
            (cluster.folder / host.name / "infiniband/mlx5_0/ports/1/state").write_text("1: DOWN\n")
            host.cut(FABRIC)

        self.strike(cluster, ranks, take_down, 1)
        self.assertEqual(ranks[0].wait(60), 1)
        self.check_report(ranks[0].stdout, "bench", cluster, 1, "lost the fabric: port mlx5_0/1")

    def name_rank_zeros_host_as_debian_does(self, cluster):
        """Gives a prefix under which a command on that host finds its name at 127.0.1.1."""
        first = cluster.hosts[0]
        (cluster.folder / "debian").write_text(
            Path(cluster.folder / "hosts").read_text().replace(first.address(), "127.0.1.1")
        )
        script = f'[ "$(hostname)" != {first.name} ] || mount --bind "$0" /etc/hosts; exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, cluster.folder / "debian"]

    def test_rank_zeros_name_may_mean_loopback_to_itself(self):
        cluster = self.cluster()
        prefix = self.name_rank_zeros_host_as_debian_does(cluster)
        ranks = cluster.start_ranks([*prefix, *self.command("bench")], env={"GLOO_SOCKET_IFNAME": FABRIC})
        self.strike(cluster, ranks, lambda _: None, 0)
        self.assertEqual(listeners(cluster.hosts[0]) - {"0100020A"}, {"0100010A"})

    def test_mpi_carries_rank_zeros_address_for_any_transport(self):
        cluster = self.cluster()
        for prefix, transport in (([], "gloo"), (self.name_rank_zeros_host_as_debian_does(cluster), "mpi")):
            mpirun = cluster.mpirun([*prefix, *SMALL, "--transport", transport])
            self.assertEqual(mpirun.wait(90), 0, mpirun.stderr)
            self.assertIn(f"6 ranks on 3 hosts over {transport}", mpirun.stdout)

    def test_a_full_disk_is_found_first_or_leaves_the_results_printed(self):
        cluster = self.cluster(1)
        disk = cluster.folder / "disk"
        disk.mkdir()
        cluster.shell(f"mount -t tmpfs -o size=4k tmpfs {disk}; echo > {disk}/filler")
        for path, status, printed in ((disk / "result", 2, False), ("/dev/full", 1, True)):
            first, _ = cluster.start_ranks([*SMALL, "--output", path])
            self.assertEqual(first.wait(90), status, first.stderr)
            self.assertIn("No space left on device", first.stderr)
            self.assertEqual("busbw" in first.stdout, printed)
        self.assertEqual(cluster.shell(f"ls -A {disk}"), "filler\n")


def add_case(transport, name, fault, victim, **options):
    def test(self):
        getattr(self, f"over_{transport}")(name, fault, victim, **options)

    setattr(Hosts, re.sub(r"\W", "_", f"test {name} over {transport} when host {victim} {fault}"), test)


# Every fault strikes rank 0's host and another over each transport, and the commands take turns. With
# TUTTI_TEST_HUGE=1 every command meets every case, on the deputy's host too.
def add_cases():
    everything = bool(os.environ.get("TUTTI_TEST_HUGE"))
    names = list(COMMANDS)
    for row, (transport, fault) in enumerate((each, fault) for each in ("gloo", "mpi") for fault in FAULTS):
        for victim in (0, 1, 2) if everything else (0, 1 + row % 2):
            # mpirun is on a host that survives.
            options = {"launch_host": (victim + 1) % 3} if transport == "mpi" else {}
            for name in names if everything else [names[(row + victim) % len(names)]]:
                add_case(transport, name, fault, victim, **options)


if __name__ == "__main__":
    try:
        with Cluster(1):
            pass
    except Unavailable as reason:
        print(f"skipped: {reason}")
        sys.exit(77)
    add_cases()
    unittest.main()
