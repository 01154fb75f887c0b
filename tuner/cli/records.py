"""`tuner records`, on a server or on the local database."""

from collections.abc import Sequence
from contextlib import closing

from tuner.base.errors import InputError
from tuner.cli.sources import open_source
from tuner.cli.text import day, milliseconds, table
from tuner.store.record import Record

_LISTED = 50


def run_records(words: Sequence[str], server: str | None) -> None:
    with closing(open_source(server)) as source:
        if not words or words[0] != "retract":
            _print_records(*source.records(" ".join(words), _LISTED))
            return
        if len(words) == 1:
            raise InputError("give a record's id: tuner records retract ID")
        for record_id in words[1:]:
            source.retract(record_id)
            print(f"record {record_id} is retracted")


def _print_records(found: Sequence[Record], total: int) -> None:
    rows: list[tuple[object, ...]] = [("id", "timed", "time", "target", "threads", "task")]
    rows += [
        (own.id, day(own.timed_at), milliseconds(own.ms), own.target, own.threads, own.label)
        for own in found
    ]
    print(table(rows) if found else "there is no such record")
    if total > len(found):
        print(f"and {total - len(found):,} more; add words, such as m=512, to narrow them")
