"""tutti rehearses a distributed training job before anyone pays for it.

`plan`, `predict` and `workload` take their commands' flags as keywords (`seq_len` for --seq-len, `from_file` for
--from) and return what the command prints with --format json. `tutti.torch`, which needs PyTorch, reduces gradients
and records a training step.
"""

import numbers
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from . import _core
from ._errors import (
    Error,
    InputError,
    OverflowWarning,
    RankTimeoutError,
    TransportError,
    TuttiWarning,
    UnavailableError,
)

__all__ = [
    "Error",
    "InputError",
    "Option",
    "OverflowWarning",
    "RankTimeoutError",
    "TransportError",
    "TuttiWarning",
    "UnavailableError",
    "plan",
    "predict",
    "workload",
]
__version__: str = _core.version

_Scalar: TypeAlias = bool | int | float | str | os.PathLike[str]
_Blocks: TypeAlias = Sequence[str | Mapping[str, _Scalar]]
Option: TypeAlias = _Scalar | Sequence[_Scalar] | Mapping[str, _Scalar | _Blocks] | None


def _scalar(keyword: str, value: object) -> bool | int | float | str:
    if isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise InputError(f"{keyword}: needs a number, a boolean, text or a path, not {type(value).__name__}")


def _nested(keyword: str, value: object, depth: int) -> object:
    if depth > 0 and isinstance(value, Mapping):
        return {str(name): _nested(keyword, item, depth - 1) for name, item in value.items()}
    if depth > 0 and isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_nested(keyword, item, depth - 1) for item in value]
    return _scalar(keyword, value)


def _plain(keyword: str, value: Option) -> object:
    # Layer types map names to lists of blocks, which are maps again.
    return None if value is None else _nested(keyword, value, 3 if keyword == "layer_types" else 1)


def _call(
    command: Callable[[dict[str, Any]], tuple[dict[str, Any], list[str]]], options: dict[str, Option]
) -> dict[str, Any]:
    data, messages = command({keyword: _plain(keyword, value) for keyword, value in options.items()})
    for message in messages:
        warnings.warn(message, TuttiWarning, stacklevel=3)
    return data


def plan(**options: Option) -> dict[str, Any]:
    """Ranks the parallel layouts of a job. `layouts` holds them, fastest first, and is empty if none fits."""
    return _call(_core.plan, options)


def predict(**options: Option) -> dict[str, Any]:
    """Gives one job's `step_time_s`, `peak_memory_gib`, `fits` and `stages`, and where time and memory go."""
    return _call(_core.predict, options)


def workload(**options: Option) -> dict[str, Any]:
    """Gives the calls that a job's ranks make."""
    return _call(_core.workload, options)
