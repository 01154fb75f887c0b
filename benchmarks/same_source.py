"""Shows whether this tree generates what an earlier commit did. Run it after a refactoring.

python benchmarks/same_source.py COMMIT [MODEL.onnx ...] [--target NAME] [--match REGEX]

It compares `tuner explain` for the suite, each operator's example and the models, and exits with
status 1 if any differs. The commit's answers are kept under build/, so a second run is quicker.
"""

import argparse
import difflib
import hashlib
import io
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TARGETS = ("cpu:x86-64-v3", "cpu:x86-64-v4-vnni", "cpu:aarch64", "cuda:sm_80", "opencl:gpu")
_NARROW = {
    "dense-int8": {"op": "dense", "m": 128, "k": 768, "n": 768, "dtype": "int8"},
    "dense-bfloat16": {"op": "dense", "m": 128, "k": 768, "n": 768, "dtype": "bfloat16"},
}
"""Neither the suite nor the examples reach the code for these types."""
_DIFF_LINES = 20


class Commands:
    """One tree's `tuner` command, in a process that stays, since starting takes a second."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def start(self, arguments: Sequence[str]) -> None:
        print(json.dumps(arguments), file=self._process.stdin, flush=True)

    def output(self) -> str:
        if not (line := self._process.stdout.readline()):
            raise SystemExit("a tree's command ended; its error is above")
        return json.loads(line)

    @cached_property
    def every_kernel(self) -> list[str]:
        """The flags for a model's sources, in place of its times. Earlier commits have none."""
        self.start(["explain", "--help"])
        return ["--kernel", "all"] if "N|all" in self.output() else []


@contextmanager
def commands_of(tree: Path) -> Iterator[Commands]:
    with tempfile.TemporaryDirectory() as home:
        settings = {"PYTHONPATH": str(tree), "TUNER_HOME": home}
        with subprocess.Popen(
            [sys.executable, __file__, "--serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | settings,
        ) as process:
            yield Commands(process)


def serve() -> None:
    """The entry point is all that two commits are sure to share."""
    from tuner.cli.main import main

    for line in sys.stdin:
        sys.argv[1:], output = json.loads(line), io.StringIO()
        with redirect_stdout(output), redirect_stderr(output), suppress(SystemExit):
            try:
                main()
            except Exception as error:
                print(f"crash: {error!r}")
        print(json.dumps(output.getvalue()), flush=True)


def workloads(earlier: Commands, models: Sequence[Path]) -> dict[str, str]:
    earlier.start(["ops", "--json"])
    examples = {op["op"]: op["example"] for op in json.loads(earlier.output())}
    suite = json.loads((ROOT / "benchmarks/suite.json").read_text())
    operators = {f"suite/{name}": spec for name, spec in suite.items()} | _NARROW | examples
    files = {str(path): str(path.resolve(strict=True)) for path in models}
    return {name: json.dumps(spec) for name, spec in operators.items()} | files


def both_outputs(
    earlier: Commands, now: Commands, workload: str, target: str, kept: Path
) -> tuple[str, str]:
    content = workload.encode() if workload.startswith("{") else Path(workload).read_bytes()
    # The default schedule depends on the number of cores.
    place = f"{target} {len(os.sched_getaffinity(0))}".encode()
    answer = kept / hashlib.sha256(content + place).hexdigest()
    arguments = ["explain", workload, "--target", target]
    now.start(arguments + now.every_kernel)
    if not answer.exists():
        earlier.start(arguments + earlier.every_kernel)
        answer.write_text(earlier.output())
    return answer.read_text(), now.output()


def sources_in(explanation: str) -> str:
    """Or all of a refusal."""
    sources = re.findall(r"^# Source\n(.*?)(?=^# |\Z)", explanation, re.MULTILINE | re.DOTALL)
    return "".join(sources) or explanation


def compare(options: argparse.Namespace) -> int:
    def git(*arguments: str) -> bytes:
        return subprocess.check_output(["git", "-C", ROOT, *arguments])

    commit = git("rev-parse", "--verify", f"{options.commit}^{{commit}}").decode().strip()
    (kept := ROOT / "build/same_source" / commit).mkdir(parents=True, exist_ok=True)
    same = different = refused = 0
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["tar", "-xC", tree], input=git("archive", commit), check=True)
        with commands_of(Path(tree)) as earlier, commands_of(ROOT) as now:
            found = workloads(earlier, options.models)
            names = [name for name in found if re.search(options.match, name)]
            for name, target in itertools.product(names, options.target or TARGETS):
                old, new = both_outputs(earlier, now, found[name], target, kept)
                if options.only_source:
                    old, new = sources_in(old), sources_in(new)
                if old == new:
                    same, refused = same + 1, refused + old.startswith(("error:", "crash:"))
                    continue
                different += 1
                lines = difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm="")
                shown = (f"  {line:.160}" for line in itertools.islice(lines, 2, 2 + _DIFF_LINES))
                print(f"{name} differs on {target}:", *shown, sep="\n", flush=True)
    print(f"{different} differ; {same} are the same, of which both trees refuse {refused}")
    return int(different > 0 or same == 0)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit")
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files with fixed sizes")
    parser.add_argument("--target", action="append", help=f"by default {', '.join(TARGETS)}")
    parser.add_argument("--match", default="", help="only the workloads with such a name")
    parser.add_argument("--only-source", action="store_true", help="not steps, trees or loop IR")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(serve() if sys.argv[1:] == ["--serve"] else compare(parse_options()))
