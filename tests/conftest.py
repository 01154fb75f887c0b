import os
import tempfile
from contextlib import closing

import pytest
from servers import Postgres, find_program


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Keeps tests away from the user's settings, and from other tests' host lock."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TUNER_")]:
            patch.delenv(name)
        folder = str(tmp_path_factory.mktemp("tmp"))
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        patch.setenv("TUNER_HOME", str(tmp_path_factory.mktemp("home")))
        # Tests share the cores, where OpenMP's spinning would only slow the others down.
        patch.setenv("OMP_WAIT_POLICY", "passive")
        yield


@pytest.fixture(autouse=True)
def _fresh_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def needs():
    def check(program):
        if not find_program(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")

    return check


@pytest.fixture(scope="session")
def postgres(needs):
    needs("initdb")
    with closing(Postgres()) as server:
        yield server
