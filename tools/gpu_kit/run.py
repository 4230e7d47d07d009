"""Tests tutti on this machine's GPU in under eight minutes, and writes a report. Run it with a Python that has PyTorch.

Nothing is sent anywhere. The report holds no folders, addresses or variables, nor the name of the user or the host.
"""

import argparse
import json
import os
import pwd
import re
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from parts import Part, Parts, TooLargeError
from programs import KIT, PartError, Programs


def private_names() -> list[str]:
    host = socket.gethostname()
    names = {host, host.split(".")[0], *(os.environ.get(name, "") for name in ("USER", "LOGNAME"))}
    with suppress(KeyError):  # A container's user may have no name.
        names.add(pwd.getpwuid(os.getuid()).pw_name)
    return sorted(filter(None, names), key=len, reverse=True)


def without_names(value: Any, names: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: without_names(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [without_names(item, names) for item in value]
    if not isinstance(value, str):
        return value
    text = re.sub(r"(?<![\w.])/(?:[^\s/]+/)+", ".../", value.replace(str(KIT), "KIT"))
    text = re.sub(r"\b\d+(\.\d+){3}\b|\b[\da-f]{1,4}(:[\da-f]{0,4}){4,7}\b", "ADDRESS", text)
    return re.sub(rf"(?<![^\W_])({'|'.join(map(re.escape, names))})(?![^\W_])", "NAME", text)


def run_part(part: Part) -> dict[str, Any]:
    try:
        line, data = part.run()
    except TooLargeError as error:
        return {"outcome": "skipped", "summary": str(error)}
    except PartError as error:
        return {"outcome": "failed", "summary": str(error), "output": error.output.splitlines()}
    except Exception as error:  # The other parts are still worth their time.
        return {"outcome": "failed", "summary": repr(error)}
    return {"outcome": "passed", "summary": line, "data": data}


def save(report: dict[str, Any], path: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(report, indent=1) + "\n")
    partial.replace(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="tutti-report.json", help="the report (default: %(default)s)")
    parser.add_argument("--cpu", action="store_true", help="try the kit itself: tiny models on the CPU, over Gloo")
    parser.add_argument("--only", metavar="TEXT", default="", help="run the parts whose names hold this")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    results: dict[str, Any] = {}
    commit = (KIT / "commit").read_text().strip()
    report = {"format": "tutti-gpu-kit", "version": 1, "commit": commit, "passed": False, "parts": results}
    try:
        save(report, options.output)
    except OSError as error:
        parser.error(f"--output {options.output}: must be a file that can be written ({error.strerror})")
    with tempfile.TemporaryDirectory() as scratch:
        programs = Programs("cpu" if options.cpu else "cuda", Path(scratch))
        parts = list(Parts(programs))
        if not any(options.only in part.name for part in parts):
            parser.error(f"--only {options.only}: must be in one of {'; '.join(part.name for part in parts)}")
        due = time.monotonic()
        end = due + sum(part.seconds for part in parts)
        for part in parts:
            due += part.seconds
            if part.name != "machine" and options.only not in part.name:
                continue
            start = time.monotonic()
            # A first import of PyTorch can take minutes, and is paid for by the last parts.
            programs.deadline = end if part.name == "machine" else min(end, max(due, start + part.seconds))
            result = run_part(part) | {"seconds": round(time.monotonic() - start, 1)}
            results[part.name] = without_names(result, private_names())
            print(f"{result['outcome']:7} {part.name:33} {result['summary']}", flush=True)
            for line in result.get("output", [])[-5:]:
                print(f"{'':8}{line}")
            save(report, options.output)
            if not programs.from_pytorch:  # Without a device, every other part would fail too.
                break
    failures = sum(result["outcome"] == "failed" for result in results.values())
    save(report | {"passed": failures == 0}, options.output)
    print(f"{failures} of {len(results)} parts failed. The report is {options.output}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
