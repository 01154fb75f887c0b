"""Stalled samples are noticed and taken again. The usages are recorded, and the clock is fake."""

import itertools
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tuner.measure import rounds, timing
from tuner.measure.rounds import Sample, take_rounds
from tuner.measure.stalls import StallJudge, ThreadTimes, Usage


def usage(wall_ms, *threads_ms, preemptions=0, sleeps=0):
    threads = {
        n: ThreadTimes(ran / 1e3, waited / 1e3) for n, (ran, waited) in enumerate(threads_ms)
    }
    return Usage(wall_ms / 1e3, threads, preemptions, sleeps)


@pytest.fixture
def judge(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    return StallJudge()


@pytest.mark.parametrize(
    ("used", "is_stalled"),
    [
        (usage(2, (2, 0), (2, 0)), False),
        (usage(200, (199, 1), (200, 0), preemptions=9), False),
        (usage(2, (1, 0.4), (1, 0.4), sleeps=60), False),
        (usage(8, *[(4, 4)] * 4, preemptions=6), False),
        (usage(8, (8, 0), (0.1, 7.9), preemptions=1), True),
        (usage(8, (4, 4), (4, 4), preemptions=2), True),
    ],
    ids=["quiet", "housekeeping", "waking", "more threads than cores", "one spins", "one core"],
)
def test_preemptions_stall_even_the_first_sample(judge, used, is_stalled):
    assert judge.is_stalled(1, used) == is_stalled


@pytest.mark.parametrize(
    ("run_time", "used", "is_stalled"),
    [
        (2, usage(4, (4, 0), (2, 0)), True),
        (2, usage(4, (4, 0), (4, 0)), False),
        (1, usage(2), False),
        (392, usage(8, (8, 0), (8, 0)), True),
        (392, None, True),
        (2, None, False),
    ],
    ids=["absent", "drift", "coarse clock", "no sign", "another device", "its drift"],
)
def test_stalls_are_noticed_where_no_switch_is_reported(judge, run_time, used, is_stalled):
    assert not judge.is_stalled(1, usage(2, (2, 0), (2, 0)))
    assert judge.is_stalled(run_time, used) == is_stalled


def test_one_lucky_sample_does_not_condemn_all_later_ones(judge):
    judge.is_stalled(1, None)
    assert sum(judge.is_stalled(4, None) for _ in range(100)) == 15


SHARING_A_CORE = """
import hashlib, os, threading
from tuner.measure.stalls import StallJudge, read_usage

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
data, go, done = bytes(50 << 20), threading.Barrier(2), threading.Barrier(2)

def work():
    go.wait(), hashlib.sha256(data), done.wait(), go.wait()

(other := threading.Thread(target=work)).start()
start = read_usage()
go.wait(), hashlib.sha256(data), done.wait()
used = read_usage().since(start)
go.wait()
ran = [used.threads[t.native_id].running_s for t in (other, threading.main_thread())]
print(min(ran) > 0.2 * max(ran), sum(ran) < 1.2 * used.wall_s)
"""


def test_each_threads_own_time_is_read():
    assert subprocess.check_output([sys.executable, "-c", SHARING_A_CORE]) == b"True True\n"


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(s=0.0)
    monkeypatch.setattr(rounds, "time", SimpleNamespace(perf_counter=lambda: now.s))
    return now


def contestant(clock, times):
    """Each takes a second. Those from 100 up are stalled."""
    times = iter(times)

    def sample():
        clock.s += 1
        return Sample(ms := next(times), ms, ms >= 100)

    return sample


def test_a_stalled_sample_is_taken_again(clock):
    pair = contestant(clock, [1, 2, 3]), contestant(clock, [392, 4, 5, 100, 200, 6])
    assert take_rounds(pair, 3, 6) == [[1, 2, 3], [4, 5, 6]]


def test_a_round_that_stays_stalled_is_dropped(clock):
    pair = contestant(clock, itertools.count(1)), contestant(clock, [4, 5, *[392] * 99])
    assert take_rounds(pair, 9, 10) == [[1, 2], [4, 5]]
    assert clock.s == 21


def test_with_no_sound_round_the_quickest_samples_stand_in(clock):
    pair = contestant(clock, itertools.cycle([300, 110])), contestant(clock, itertools.repeat(120))
    assert take_rounds(pair, 9, 2) == [[110], [120]]


def test_kernels_and_models_are_timed_without_their_stalls(monkeypatch):
    def candidate():
        times = iter([0.04, 0.05, 0.041])
        return SimpleNamespace(
            seconds=0.04,
            runs_on_our_threads=True,
            is_exact=False,
            judge=StallJudge(),
            run=lambda _: next(times),
            profile=lambda _: [1, next(times) * 1e3],
        )

    quiet, busy = usage(40, (40, 0)), usage(50, (40, 10), preemptions=1)
    usages = itertools.cycle([quiet, busy, quiet])
    monkeypatch.setattr(Usage, "since", lambda *_: next(usages))
    assert timing.time_in_turns([candidate()], 2, 600, 3) == [[40, 41]]
    assert timing.profile_in_turns([candidate()], 2, 600, 2) == [[[1, 40], [1, 41]]]
