"""Many runners in one process. Each receives real binaries, and waits in place of timing them.

python benchmarks/simulated_runners.py URL KEY COUNT
"""

import math
import random
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext

from tuner.cli.fleet import tracker_address
from tuner.measure.device import LocalDevice
from tuner.measure.problem import Problem
from workers.runner import Station, run_runner

WAIT_S = 2


class WaitingDevice(LocalDevice):
    def check(self, problem: Problem, binaries: Sequence[bytes], limit_s: float) -> list[float]:
        return [1e-3] * len(binaries)

    def time(
        self,
        problem: Problem,
        binaries: Sequence[bytes],
        limit_s: float,
        rounds: int,
        seconds: float,
        give_up: float = math.inf,
    ) -> list[list[float]]:
        time.sleep(WAIT_S)
        return [[random.Random(binary).uniform(1, 2)] * 7 for binary in binaries]


if __name__ == "__main__":
    url, key, count = sys.argv[1:]
    for number in range(int(count)):
        station = Station(WaitingDevice(), nullcontext, f"simulated-{number}")
        threading.Thread(
            target=run_runner, args=(tracker_address(url), key, "cpu", station)
        ).start()
