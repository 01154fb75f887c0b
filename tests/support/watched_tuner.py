"""The `tuner` command with taps for the fault tests, each switched by a file in its home.

`timings` records when each timing starts and ends. While `stall` exists, a timing does not end by
itself; while `fatal` does, it takes the runner down. While `twice` does, messages are sent twice.
"""

import os
import sys
import time
from pathlib import Path

from tuner.cli.main import main
from tuner.measure.device import LocalDevice

HOME = Path(os.environ["TUNER_HOME"])


def note(name, word):
    with (HOME / name).open("a") as file:
        print(word, os.getpid(), file=file)


def watch_timings(real):
    def watched(self, problem, binaries, limit_s, rounds, seconds, *rest):
        stalls = (HOME / "stall").exists()
        note("timings", "stall" if stalls else "start")
        try:
            if (HOME / "fatal").exists():
                os._exit(1)
            if stalls:
                rounds, seconds, rest = 10**9, 3600, ()
            time.sleep(0.1)
            real(self, problem, binaries, limit_s, rounds, seconds, *rest)
            # All tie, so that the machine's noise does not decide how many timings a job takes.
            return [[1.0] * 7 for _ in binaries]
        finally:
            note("timings", "end")

    return watched


def repeat_messages(real):
    def send(*arguments, **options):
        if (HOME / "twice").exists():
            note("twice", "repeated")
            real(*arguments, **options)
        return real(*arguments, **options)

    return send


if sys.argv[1] == "runner":
    LocalDevice.time = watch_timings(LocalDevice.time)
else:
    from celery import Celery

    Celery.send_task = repeat_messages(Celery.send_task)
main()
