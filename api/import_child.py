"""The process in which `api.importing` reads an upload: `PATH MEMORY_BYTES SECONDS`.

Standard input has the job's workload and target, or null for a check. Standard output answers.
"""

import contextlib
import json
import resource
import sys
from pathlib import Path
from typing import Any

from tuner.base.errors import InputError
from tuner.system.files import decode_text, parse_json
from tuner.tasks.task_graph import TaskGraph, encode_graph
from tuner.tasks.untrusted_graph import MAX_GRAPH_BYTES, decode_untrusted_graph

_TOO_LARGE = f"the model's task graph is larger than the limit of {MAX_GRAPH_BYTES:,} bytes"


JOIN = {"join": True}
"""Asks for a check, once the file has taken in its external data."""


def _join(path: Path) -> None:
    from tuner.frontends.onnx.model_file import read_model, self_contained

    # From its own folder, so that messages name no path of the server's.
    with contextlib.chdir(path.parent):
        model, mapped, external = read_model(Path(path.name))
    if external:
        path.write_bytes(self_contained(model, mapped).SerializeToString())


def _graph(path: Path, workload: dict[str, Any] | None) -> TaskGraph | None:
    data = path.read_bytes()
    if data.startswith(b'{"format"'):
        if len(data) > MAX_GRAPH_BYTES:
            raise InputError(_TOO_LARGE)
        return decode_untrusted_graph(parse_json(decode_text(data, "the graph")))
    from tuner.frontends.onnx.model import Model, parse_upload

    proto = parse_upload(data)
    del data
    if workload is None:
        return None
    fields = (workload[name] for name in ("input_shapes", "winograd", "sample_shapes", "carry"))
    return Model("", proto, *fields).as_timed(workload["target"])


def _lower_limit(kind: int, limit: int) -> None:
    own = [value for value in resource.getrlimit(kind) if value != resource.RLIM_INFINITY]
    resource.setrlimit(kind, (min([limit, *own]),) * 2)


def main() -> None:
    path, memory, seconds = sys.argv[1:]
    _lower_limit(resource.RLIMIT_DATA, int(memory))
    # The server stops it sooner, unless the server was killed.
    _lower_limit(resource.RLIMIT_CPU, int(seconds) + 1)
    # A dump would keep the weights.
    _lower_limit(resource.RLIMIT_CORE, 0)
    try:
        if (workload := json.load(sys.stdin)) == JOIN:
            _join(Path(path))
        graph = _graph(Path(path), None if workload == JOIN else workload)
        if len(answer := json.dumps({"graph": graph and encode_graph(graph)})) > MAX_GRAPH_BYTES:
            raise InputError(_TOO_LARGE)
    except InputError as error:
        answer = json.dumps({"refusal": str(error)})
    print(answer)


if __name__ == "__main__":
    main()
