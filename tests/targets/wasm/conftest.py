import json
import subprocess

import pytest

# Arrays cross as plain lists, with the name of their type.
PRELUDE = """
import { load } from "./out/model.mjs";
const tensor = ({ type, data, shape }) =>
  ({ data: globalThis[type].from(data, type.startsWith("Big") ? BigInt : Number), shape });
const each = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, own]) => [name, change(own)]));
const feeds = JSON.parse(process.argv[1]).map((run) => each(run, tensor));
const plain = (run) => each(run, ({ data, shape }) => ({ data: Array.from(data, Number), shape }));
const failure = async (act) => { try { await act(); } catch (error) { return error.message; } };
const answer = (value) => console.log(JSON.stringify(value));
"""
ARRAYS = {"float32": "Float32Array", "int64": "BigInt64Array", "bool": "Uint8Array"}


@pytest.fixture
def in_node(needs):
    """Runs a script beside the folder `out`, and returns its answer."""

    def run(script, *feeds):
        def as_json(array):
            data = array.ravel().tolist()
            return {"type": ARRAYS[array.dtype.name], "data": data, "shape": array.shape}

        given = json.dumps(feeds, default=as_json)
        command = ["node", "--input-type=module", "--eval", PRELUDE + script, given]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    needs("node")
    return run
