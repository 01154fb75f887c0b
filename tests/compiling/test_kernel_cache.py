import os
from pathlib import Path

import tuner
from tests.support.models import NETWORK_SHAPES, assert_module_matches, network
from tuner.codegen import kernel_source
from tuner.compiling.kernel_cache import KernelCache
from tuner.system import host, process_pool


def entries():
    return list(Path(os.environ["TUNER_HOME"], "kernels").iterdir())


def test_a_kernel_is_built_once_and_a_damaged_entry_again(monkeypatch):
    Path("cc").write_text(
        '#!/bin/sh\ncase " $* " in *" -c "*) echo >> objects;; esac\nexec cc "$@"'
    )
    Path("cc").chmod(0o755)
    monkeypatch.setenv("CC", "./cc")
    monkeypatch.setenv("TUNER_CACHE_MB", "0")
    monkeypatch.setenv("TUNER_ONLY_C", "1")

    def objects_built():
        Path("objects").write_text("")
        assert_module_matches(tuner.compile(network(), input_shapes=NETWORK_SHAPES), network())
        return len(Path("objects").read_text())

    def damage(entry):
        data = bytearray(entry.read_bytes())
        data[len(data) // 2] ^= 1
        entry.write_bytes(data)

    monkeypatch.setattr(process_pool, "_MOST_PROCESSES", 1)
    monkeypatch.setattr(kernel_source, "_SHORT_SOURCE", 0)
    # Two more hold the threads and the entry points, and are built once in a process.
    assert (objects_built(), len(entries())) == (6, 4)
    assert objects_built() == 0
    damage(entries()[0])
    assert objects_built() == 1

    # Short kernels share an object on each core.
    monkeypatch.setenv("TUNER_HOME", os.path.abspath("other-home"))
    monkeypatch.setattr(kernel_source, "_SHORT_SOURCE", 10**9)
    shared = min(host.usable_cores(), 4)
    assert (objects_built(), len(entries())) == (shared, 4 + shared)
    assert objects_built() == 0
    for entry in entries():
        damage(entry)
    assert objects_built() == shared


def test_the_entries_used_longest_ago_go_first():
    cache = KernelCache(limit=2500)
    for age, key in enumerate("cba"):
        cache.put(key, os.urandom(1000))
        os.utime(Path(os.environ["TUNER_HOME"], "kernels", key), (0, 100 - age))
    assert cache.get("a")
    cache.trim()
    assert sorted(path.name for path in entries()) == ["a", "c"]


def test_compiling_needs_no_writable_home(monkeypatch):
    monkeypatch.setenv("TUNER_HOME", "/dev/null/home")
    assert tuner.compile({"op": "softmax", "rows": 2, "cols": 3}).outputs["out"].shape == (2, 3)
