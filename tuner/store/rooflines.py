"""What each target can do at most, by thread count."""

import sqlalchemy as sa

from tuner.store.database import Database
from tuner.store.tables import RooflineRow

_FRESH_S = 3600


def of_target(db: Database, target: str, threads: int) -> RooflineRow | None:
    with db.reading() as session:
        return session.get(RooflineRow, (target, threads))


def is_fresh(db: Database, target: str, threads: int, footprint: int = 0) -> bool:
    """And has a rate for reading so many bytes."""
    query = sa.select(db.now - RooflineRow.measured_at, RooflineRow.bytes_per_ms)
    query = query.where(RooflineRow.target == target, RooflineRow.threads == threads)
    with db.reading() as session:
        found = session.execute(query)
        return any(age < _FRESH_S and rates[-1][0] >= footprint for age, rates in found)


def offer(
    db: Database,
    target: str,
    threads: int,
    flops_per_ms: float,
    bytes_per_ms: dict[int, float],
    is_disturbed: bool = False,
) -> None:
    """Keeps the highest of each rate: a busy machine only ever lowers them.

    A disturbed measurement leaves the next one due.
    """
    with db.writing(alone_in="rooflines") as session:
        if (row := session.get(RooflineRow, (target, threads))) is None:
            row = RooflineRow(target=target, threads=threads, bytes_per_ms=[], measured_at=0)
            session.add(row)
        rates = dict(row.bytes_per_ms)
        rates |= {size: max(rate, rates.get(size, 0)) for size, rate in bytes_per_ms.items()}
        row.bytes_per_ms = [[size, rates[size]] for size in sorted(rates)]
        row.flops_per_ms = max(flops_per_ms, row.flops_per_ms or 0)
        if not is_disturbed:
            row.measured_at = db.now
