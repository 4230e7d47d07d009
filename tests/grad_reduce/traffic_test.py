"""`tutti bench grad_reduce` warns of its traffic between two hosts of seven ranks, once, and not with --presum."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))
from hosts import Cluster, Unavailable

BENCH = "bench grad_reduce --layers 1 --hidden 16 --heads 2 --vocab 64 --bucket-bytes 1K,0 -n 1 -w 0 --transport gloo"


def warnings_of(cluster, *flags):
    ranks = cluster.start_ranks([os.environ["TUTTI"], *BENCH.split(), *flags], per_host=7)
    statuses = [rank.wait(300) for rank in ranks]
    errors = "".join(rank.stderr for rank in ranks)
    assert not any(statuses), errors
    return errors


try:
    with Cluster(2) as cluster:
        errors = warnings_of(cluster)
        assert errors.count("warning: a node sends 2.2 times the bytes of a ring") == 1, errors
        assert "ring" not in warnings_of(cluster, "--presum")
except Unavailable as reason:
    print(reason)
    sys.exit(77)
