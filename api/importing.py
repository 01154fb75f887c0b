"""Reads uploads in a child process, so that no model can freeze the API or use up its memory."""

import asyncio
import json
import logging
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any
from weakref import WeakKeyDictionary

from api.import_child import JOIN
from tuner.base.errors import InputError
from tuner.schema.request import ModelWorkload
from tuner.system import host
from tuner.system.children import child_environment, python_command
from tuner.tasks.task_graph import TaskGraph, decode_graph

TIME_LIMIT_S = 300
BASE_BYTES = 4 << 30
_COPIES = 8
"""Of the file that an import may hold besides."""
_AT_ONCE = 2

_log = logging.getLogger(__name__)
_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


async def check(path: Path, has_folder: bool = False) -> None:
    """Refuses what is wrong whatever the input shapes will be.

    With `has_folder`, it first takes in the external data that lies beside it.
    """
    await _ask(path, JOIN if has_folder else None)


async def read_graph(path: Path, workload: ModelWorkload, target: str | None) -> TaskGraph:
    answer = await _ask(
        path, workload.model_dump(exclude={"precision", "file"}) | {"target": target}
    )
    return await asyncio.to_thread(decode_graph, answer)


async def _ask(path: Path, workload: dict[str, Any] | None) -> Any:
    files = path.parent.iterdir() if workload == JOIN else [path]
    size = sum(file.stat().st_size for file in files)
    memory = min(BASE_BYTES + _COPIES * size, host.memory_bytes() // 2)
    command = python_command("api.import_child", str(path), str(memory), str(TIME_LIMIT_S))
    request = json.dumps(workload).encode()
    async with _turns.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_AT_ONCE)):
        child = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=child_environment()
        )
        try:
            output, errors = await asyncio.wait_for(child.communicate(request), TIME_LIMIT_S)
        except TimeoutError:
            raise InputError(
                f"model: importing it takes longer than the limit of {TIME_LIMIT_S} s; "
                "`tuner tune --server` imports it on your own machine"
            ) from None
        finally:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    if child.returncode:
        # Libraries in C++ report a failed allocation in many ways, a signal among them.
        _log.warning("an import failed: %s", said := errors.decode(errors="replace").strip())
        last = said.rpartition("\n")[2]
        raise InputError(
            f"model: importing it failed, with {memory / 2**30:.1f} GiB of memory allowed: "
            f"{last or f'status {child.returncode}':.300}"
        )
    answer = await asyncio.to_thread(json.loads, output)
    if "refusal" in answer:
        raise InputError(answer["refusal"])
    return answer["graph"]
