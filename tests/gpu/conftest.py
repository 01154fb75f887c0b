import os
import subprocess
from pathlib import Path

import pytest

from tuner.base.errors import InputError
from tuner.base.target import host_target

STAND_IN = Path(__file__).parents[1] / "support" / "cuda_stand_in"


@pytest.fixture(scope="session", autouse=True)
def _private_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        patch.setenv("PYOPENCL_NO_CACHE", "1")
        yield


@pytest.fixture(scope="session")
def opencl():
    try:
        return host_target("opencl")
    except InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def _stand_in_driver(needs, tmp_path_factory):
    needs("g++")
    folder = tmp_path_factory.mktemp("driver")
    build = ["g++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", STAND_IN / "driver.cpp"]
    subprocess.run([*build, "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture
def stand_in(_stand_in_driver, monkeypatch):
    """CUDA is built for the host, and child processes find a driver that runs it there."""
    monkeypatch.setenv("TUNER_NVCC", str(STAND_IN / "nvcc.sh"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(_stand_in_driver), prepend=os.pathsep)
