"""The `tutti` command, which the package carries as a program of its own."""

import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("TUTTI_PYTHON", sys.executable)
    program = os.path.join(os.path.dirname(__file__), "bin", "tutti")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
