"""A Slurm of two nodes, which runs as this user from one folder and listens on loopback alone."""

import contextlib
import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
NODES = ["localhost", "127.0.0.1"]  # Ranks meet at the name of a node, which must lead to loopback.
CONFIG = """
ClusterName=private
SlurmctldHost=localhost({address})
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
MessageTimeout=60
MaxArraySize=3
# While a node named localhost is the only one, Slurm takes every name for it.
NodeName={nodes[1]} NodeAddr={address} Port={ports[1]} CPUs=4
NodeName={nodes[0]} NodeAddr={address} Port={ports[2]} CPUs=4
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def loopback_address():
    """Slurm listens where the host's name points. That is read from /etc/hosts, so that no name server is asked."""
    for line in Path("/etc/hosts").read_text().splitlines():
        words = line.split("#")[0].split()
        if socket.gethostname() in words[1:] and ":" not in words[0]:
            return words[0] if words[0].startswith("127.") else None
    return None


def why_unavailable():
    """Starts this script again under the name localhost if the host's own would not do."""
    for program in ("mungekey", "munged", "slurmctld", "slurmd", "sbatch"):
        if not shutil.which(program, path=PATH):
            return f"{program} is not installed: run scripts/install test-extra"
    if loopback_address():
        return None
    renamed = ["sh", "-c", 'hostname localhost && exec "$@"', "sh"]
    for unshare in (["unshare", "--uts"], ["unshare", "--uts", "--map-current-user", "--keep-caps"]):
        possible = subprocess.run([*unshare, *renamed, "true"], capture_output=True).returncode == 0
        if possible and socket.gethostname() != "localhost":
            os.execvp("unshare", [*unshare, *renamed, sys.executable, "-B", *sys.argv])
    return "the host's name does not point to loopback, and unshare cannot give it another"


def free_ports(address, count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((address, 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def private_slurm():
    """Gives the variables by which Slurm's commands find it."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)  # munged insists.
        address, user = loopback_address(), pwd.getpwuid(os.getuid()).pw_name
        config = CONFIG.format(folder=folder, address=address, user=user, ports=free_ports(address, 3), nodes=NODES)
        (folder / "slurm.conf").write_text(config)
        variables = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": PATH}
        log = stack.enter_context(open(folder / "daemons.log", "w"))
        daemons = []

        def ask(*words):
            return subprocess.run(words, env=os.environ | variables, capture_output=True, text=True).stdout

        def start(*words):
            daemon = stack.enter_context(subprocess.Popen(words, env=os.environ | variables, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            daemons.append(daemon)

        def wait_until(condition):
            deadline = time.monotonic() + 90
            while not condition():
                if time.monotonic() > deadline or any(daemon.poll() is not None for daemon in daemons):
                    raise RuntimeError((folder / "daemons.log").read_text())
                time.sleep(0.1)

        ask("mungekey", "--create", f"--keyfile={folder}/munge.key-file")
        files = [f"--{name}={folder}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")]
        start("munged", "--foreground", "--origin", address, *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: ask("sinfo", "--noheader", "--Node", "--format=%t").split() == ["idle"] * len(NODES))
        try:
            yield variables
        finally:
            ask("scancel", "--partition=main")
            wait_until(lambda: not ask("squeue", "--noheader"))
