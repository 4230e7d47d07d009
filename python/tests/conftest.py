"""A test that takes `rank` runs on every rank of a gloo world, whose processes start once for all such tests."""

import multiprocessing
import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

RANKS = 3


def serve(rank: int, store: Path, pipe: Connection) -> None:
    import torch
    import torch.distributed as dist
    import tutti

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    warnings.simplefilter("error", tutti.TuttiWarning)
    dist.init_process_group("gloo", store.as_uri(), timedelta(seconds=60), RANKS, rank)
    while job := pipe.recv():
        test, arguments = job
        try:
            test(rank=rank, **arguments)
            pipe.send(None)
        except BaseException:
            pipe.send(f"rank {rank}: {traceback.format_exc()}")
    dist.destroy_process_group()


class World:
    def __init__(self, folders: pytest.TempPathFactory) -> None:
        self._folders = folders
        self._ranks: list[tuple[multiprocessing.process.BaseProcess, Connection]] = []

    def run(self, test: Callable[..., None], arguments: dict[str, object]) -> None:
        if not self._ranks:
            self._start()
        for _, pipe in self._ranks:
            pipe.send((test, arguments))
        failures = [pipe.recv() if pipe.poll(120) else "a rank hangs" for _, pipe in self._ranks]
        if any(failures):
            for process, _ in self._ranks:
                process.kill()
            self._ranks = []
            pytest.fail("\n".join(filter(None, failures)), pytrace=False)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        store = self._folders.mktemp("world") / "store"
        for rank in range(RANKS):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(rank, store, theirs), daemon=True)
            process.start()
            self._ranks.append((process, ours))

    def stop(self) -> None:
        for _, pipe in self._ranks:
            pipe.send(None)
        for process, _ in self._ranks:
            process.join(60)
            assert process.exitcode == 0


@pytest.fixture(scope="session")
def rank(tmp_path_factory: pytest.TempPathFactory) -> Iterator[World]:
    world = World(tmp_path_factory)
    yield world
    world.stop()


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    world = arguments.pop("rank", None)
    if not isinstance(world, World):
        return None
    world.run(pyfuncitem.obj, arguments)
    return True
