"""Tuning logs: JSON Lines, a record a line."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.base.errors import InputError
from tuner.frontends.autotvm import is_autotvm_log
from tuner.schema.fields import validate
from tuner.schema.precision import PrecisionPlan
from tuner.store.record import LOG_FORMAT, Record
from tuner.system.files import check_writable, decode_text, parse_json, read_bytes, replacing
from tuner.system.locks import locked

MAX_LOG_BYTES = 256 << 20

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Entry:
    record: Record
    origin: str
    """Where it was read, for messages."""


def read_log(path: Path, warn: Warn, plans: list[PrecisionPlan] | None = None) -> list[Entry]:
    return parse_log(_read_text(path), str(path), warn, plans)


def parse_log(
    text: str, name: str, warn: Warn, plans: list[PrecisionPlan] | None = None
) -> list[Entry]:
    """Skips a bad line with a warning, but refuses text in which no line is like a record.

    Its choices of precision are added to `plans`.
    """
    if is_autotvm_log(text):
        raise InputError(
            f"{name} is an AutoTVM log, whose schedules only TVM can apply. Tune its workloads "
            f"instead, into another file: tuner tune {name} -o tuned.jsonl"
        )
    entries, problems = [], []
    for number, line in enumerate(map(str.strip, _lines(text)), 1):
        if not line:
            continue
        try:
            if isinstance(found := _parse_line(line), Record):
                entries.append(Entry(found, f"{name}, line {number}"))
            elif plans is not None:
                plans.append(found)
        except InputError as error:
            problems.append((f"line {number}", error, line))
    if problems and not entries and not any(_looks_like_record(line) for *_, line in problems):
        raise InputError(f"{name} is not a tuning log: {problems[0][0]}: {problems[0][1]}")
    for where, problem, _ in problems:
        warn(f"{name}, {where} is skipped: {problem}")
    return entries


def format_log(records: Iterable[Record]) -> str:
    return "".join(json.dumps(r.model_dump(), separators=(",", ":")) + "\n" for r in records)


def format_plan(plan: PrecisionPlan) -> str:
    line = {"format": LOG_FORMAT, "precision": plan.model_dump(mode="json")}
    return json.dumps(line, separators=(",", ":")) + "\n"


def check_mergeable(path: Path) -> None:
    """Fails before any tuning where `path` cannot be written or holds something else."""
    check_writable(path)
    if path.is_file():
        read_log(path, lambda _: None)


def merge_into_log(
    path: Path, records: Sequence[Record], plan: PrecisionPlan | None = None
) -> None:
    """Adds records and drops those that they replace. Every other line's text stays as it is."""
    check_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.resolve().parent):
        new, kept, superfluous = {record.key: record for record in records}, [], set()
        for line in _lines(_read_text(path) if path.is_file() else ""):
            old = _held_by(line)
            if isinstance(old, PrecisionPlan) and plan and old.key == plan.key:
                continue
            if isinstance(old, Record) and (ours := new.get(old.key)) and ours.has_met(old):
                if ours.replaces(old):
                    continue
                superfluous.add(old.key)
            kept.append(line if line.endswith("\n") else f"{line}\n")
        added = format_log(record for key, record in new.items() if key not in superfluous)
        added += format_plan(plan) if plan else ""
        with replacing(path) as file:
            file.write("".join((*kept, added)).encode())


def _held_by(line: str) -> Record | PrecisionPlan | None:
    try:
        return _parse_line(line)
    except InputError:
        return None


def _read_text(path: Path) -> str:
    return decode_text(read_bytes(path, MAX_LOG_BYTES), path)


def _lines(text: str) -> Iterator[str]:
    """With their ends."""
    return io.StringIO(text, newline="")


def _looks_like_record(line: str) -> bool:
    return line.startswith("{") and '"format"' in line


def _parse_line(line: str) -> Record | PrecisionPlan:
    data = parse_json(line)
    if not isinstance(data, dict) or type(data.get("format")) is not int:
        raise InputError("it is not a record")
    if data["format"] > LOG_FORMAT:
        raise InputError(f"log format {data['format']} needs a newer Tensor Tuner")
    if "precision" in data and "task" not in data:
        return validate(PrecisionPlan, data["precision"])
    record = validate(Record, data)
    record.decoded_task  # noqa: B018 (decoding checks it)
    try:
        record.model_dump_json()
    except ValueError as error:
        raise InputError(f"it could not be written out again: {error!s:.100}") from None
    return record
