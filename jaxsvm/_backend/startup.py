"""In the `jaxsvm` command, and in no other program, let the system act on Ctrl-C.

Python would see the signal only when a compiled program returned, and importing JAX can swallow
it. So the package imports this module before anything else.
"""

import signal
import sys
from pathlib import Path


def _is_the_command() -> bool:
    # While `python -m` looks for its module, only the original arguments hold the module's name.
    program = sys.orig_argv[-len(sys.argv) :] if sys.argv[:1] == ["-m"] else sys.argv
    return bool(program) and Path(program[0]).stem.removeprefix("-m") == "jaxsvm"


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
