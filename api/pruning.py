"""Keeps the stored trials under their cap."""

import asyncio
import logging

from tuner.base.errors import TunerError
from tuner.store import removal
from tuner.store.database import Database

_EVERY_S = 300

_log = logging.getLogger(__name__)


async def keep_pruning(db: Database, most_trials: int) -> None:
    while True:
        try:
            if count := await asyncio.to_thread(removal.prune_beyond, db, most_trials):
                _log.info("pruned %s old trials, to stay under TUNER_MAX_TRIALS", count)
        except TunerError as error:
            _log.warning("cannot prune trials just now: %s", error)
        await asyncio.sleep(_EVERY_S)
