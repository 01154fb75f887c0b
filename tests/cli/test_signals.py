"""A command that is told to end takes its compilers, its children and their files with it."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import onnx
import pytest
from servers import free_port, is_listening, wait_until

from tests.support.models import NETWORK_SHAPES, network
from tests.support.processes import TUNER, children_of, is_gone

MATMUL = ["matmul", "m=8", "k=8", "n=8"]
SHAPES = [f"--input-shape={n}={'x'.join(map(str, s))}" for n, s in NETWORK_SHAPES.items()]
STUCK_COMPILER = """#!/bin/sh
[ "$1" = --version ] && exec cc "$@"
mktemp
sleep 600 &
touch stuck
wait
"""
STUCK_IN_THE_POOL = """#!/bin/sh
[ "$1" = --version ] && exec cc "$@"
if grep -q process_pool /proc/$PPID/cmdline; then
  echo "$TMPDIR" >> folders
  sleep 600 &
  touch stuck
  wait
fi
# Once there is a pool, the command's own compiler leaves it the work, and ends with the command.
children=$(cat /proc/$PPID/task/*/children)
grep -qs process_pool $(printf '/proc/%s/cmdline ' $children) || exec cc "$@"
while kill -0 $PPID && ! grep -q zombie /proc/$PPID/status; do sleep 0.1; done
"""
ENDLESS_MODULE = """#!/bin/sh
for file; do case $file in *.c)
  sed -i '/ endless_run(/,/^}/s/return/fclose(fopen("stuck", "w")); for (;;); return/' $file
esac; done
exec cc "$@"
"""


def descendants(pid):
    return [n for child in children_of(pid) for n in (child, *descendants(child))]


def leftovers():
    return [name for name in os.listdir("tmp") if not name.endswith(".lock")]


@contextmanager
def stuck(command, compiler=STUCK_COMPILER):
    Path("cc").write_text(compiler)
    Path("cc").chmod(0o755)
    Path("tmp").mkdir()
    onnx.save(network(), "net.onnx")
    settings = os.environ | {"CC": "./cc", "TMPDIR": os.path.abspath("tmp")}
    # A shell starts background jobs with Ctrl-C ignored.
    command = ["env", "--default-signal", *command]
    process, family = subprocess.Popen(command, env=settings, stderr=subprocess.PIPE), []
    try:
        wait_until(lambda: Path("stuck").exists() or process.poll() is not None)
        family = descendants(process.pid)
        assert family
        yield process
        wait_until(lambda: all(map(is_gone, family)))
        assert b"Traceback" not in process.communicate()[1]
    finally:
        process.kill()
        process.wait()
        for pid in family:
            if not is_gone(pid):
                os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("arguments", "number", "status"),
    [
        (["compile", *MATMUL, "-o", "out"], signal.SIGINT, 130),
        (["compile", "net.onnx", *SHAPES, "-o", "out"], signal.SIGTERM, 143),
        (["tune", *MATMUL], signal.SIGTERM, 1),
        (["doctor"], signal.SIGHUP, 129),
    ],
    ids=["operator", "model", "tune", "doctor"],
)
def test_a_signal_ends_the_compilers_and_removes_their_files(arguments, number, status):
    with stuck([*TUNER, *arguments]) as process:
        process.send_signal(number)
        assert (process.wait(60), leftovers()) == (status, [])


def test_a_signal_that_the_waiting_main_thread_misses_still_ends_it():
    script = """
import signal, threading
from tuner.system.interruption import unwind_on_signals
unwind_on_signals()
threading.Timer(0.2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
threading.Event().wait()
"""
    ended = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, timeout=60, check=False
    )
    assert b"KeyboardInterrupt" in ended.stderr


def test_a_module_that_hangs_in_its_check_ends_too_and_nohup_is_heeded():
    command = ["nohup", *TUNER, "compile", *MATMUL, "--name", "endless", "-o", "out"]
    with stuck(command, ENDLESS_MODULE) as process:
        process.send_signal(signal.SIGHUP)
        process.terminate()
        assert (process.wait(60), leftovers()) == (143, [])


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core needs no pool")
def test_the_pool_ends_its_compilers_even_after_a_kill():
    with stuck([*TUNER, "tune", "net.onnx", *SHAPES], STUCK_IN_THE_POOL) as process:
        process.kill()
    folders = Path("folders").read_text().splitlines()
    assert folders
    assert not any(map(os.path.exists, folders))


def test_a_server_ends_the_compilers_of_its_own_worker():
    def submit(port):
        wait_until(lambda: is_listening(port))
        workload = {"op": "matmul", "m": 8, "k": 8, "n": 8}
        httpx.post(f"http://127.0.0.1:{port}/v1/jobs", json={"workload": workload}, trust_env=False)

    port = free_port()
    threading.Thread(target=submit, args=(port,), daemon=True).start()
    with stuck([*TUNER, "serve", "--port", str(port)]) as process:
        process.terminate()
        assert (process.wait(60), leftovers()) == (0, [])
