"""The `tuner` command, with builds that take no time. Only simulated runners can take them.

python benchmarks/simulated_builds.py worker --server URL
"""

from tuner.cli.main import main
from tuner.compiling.workbench import Workbench

if __name__ == "__main__":
    Workbench._build = lambda _, steps: steps.encode()
    main()
