"""How this package starts Python processes of its own."""

import os
import sys
from pathlib import Path

# Our packages are imported before the path is put back, so a user's own `api` cannot win.
_BOOTSTRAP = """\
import runpy, sys
root, module = sys.argv.pop(1), sys.argv.pop(1)
sys.path.insert(0, root)
import api, tuner, workers
del sys.path[0]
runpy.run_module(module, run_name="__main__")
"""


def python_command(module: str, *arguments: str) -> list[str]:
    """Runs one of our modules from this very installation, whatever the working folder holds."""
    root = str(Path(__file__).parents[2])
    return [sys.executable, "-P", "-c", _BOOTSTRAP, root, module, *arguments]


def child_environment() -> dict[str, str]:
    """NumPy's BLAS threads would spin on the cores that are being timed."""
    return {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
