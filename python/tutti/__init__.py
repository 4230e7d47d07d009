"""tutti rehearses a distributed training job before anyone pays for it.

Model, Cluster, Job and Workload are the things that it reasons about, and Plan and Prediction its answers. Each command
is also a function that takes its flags as keywords (`seq_len` for --seq-len, `from_file` for --from) and returns what
it prints with --format json. `tutti.torch`, which needs PyTorch, reduces gradients and records a training step.
"""

from . import _core
from ._calls import Option
from ._commands import calibrate, explain, inspect, plan, predict, presets, workload
from ._errors import (
    Error,
    InputError,
    OverflowWarning,
    RankTimeoutError,
    TransportError,
    TuttiWarning,
    UnavailableError,
)
from ._objects import Cluster, Job, Model, Workload
from ._results import Plan, PlannedLayout, Prediction

__all__ = [
    "Cluster",
    "Error",
    "InputError",
    "Job",
    "Model",
    "Option",
    "OverflowWarning",
    "Plan",
    "PlannedLayout",
    "Prediction",
    "RankTimeoutError",
    "TransportError",
    "TuttiWarning",
    "UnavailableError",
    "Workload",
    "calibrate",
    "explain",
    "inspect",
    "plan",
    "predict",
    "presets",
    "workload",
]
__version__: str = _core.version
