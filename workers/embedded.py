"""The worker process that `tuner serve` starts. Its argument is the broker's folder."""

import os
import shutil
import sys
import threading
import warnings
from pathlib import Path

from celery.exceptions import SecurityWarning

from tuner.base.settings import Settings
from tuner.driver.engine import Engine
from tuner.store.database import Database
from workers.broker import make_celery
from workers.tasks import register_tasks


def _exit_with_server(folder: Path) -> None:
    """The server holds the other end of standard input. Ending in mid-step loses nothing."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def main() -> None:
    folder = Path(sys.argv[1])
    threading.Thread(target=_exit_with_server, args=(folder,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    # Containers run as root, and this worker accepts no pickle and opens no port.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    app, db = make_celery(folder), Database(Settings())
    register_tasks(app, db, Engine(db))
    # One step at a time: a step already compiles on all cores, and timings need them all.
    alone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    app.Worker(pool_cls="solo", loglevel="WARNING", quiet=True, **alone).start()


if __name__ == "__main__":
    main()
