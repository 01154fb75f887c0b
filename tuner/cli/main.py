"""The `tuner` command. Each subcommand imports what it needs, so that help appears at once."""

import atexit
import gc
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tuner.base.errors import InputError, TunerError
from tuner.base.version import VERSION
from tuner.system.children import import_own_packages
from tuner.system.interruption import interrupting_signal, unwind_on_signals
from tuner.system.scratch import NO_ROOM

_SIGNALLED = 128
"""A shell's status for a command that a signal ended is this plus the signal's number."""
_INTERRUPTED = _SIGNALLED + signal.SIGINT

app = typer.Typer(
    help="Tunes and compiles tensor operators and ONNX models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Words = Annotated[
    list[str],
    Argument(
        metavar="WORKLOAD", help="An ONNX or JSON file, or an operator: matmul m=512 k=512 n=512."
    ),
]
Folder = Annotated[Path, Argument(metavar="DIR", help="A folder that `tuner compile` wrote.")]
Target = Annotated[
    str | None,
    Option(help="cpu, cuda, opencl, wasm, npu, npu:CONFIG.json, or KIND:ARCH as in `doctor`."),
]
Threads = Annotated[
    int | None, Option(help="How many threads a kernel runs on; for processors only.")
]
Logs = Annotated[list[Path] | None, Option("--log", help="A tuning log to apply. Repeatable.")]
Server = Annotated[str | None, Option(metavar="URL", help="The address of a `tuner serve`.")]
Key = Annotated[str | None, Option(metavar="KEY", help="A key that `tuner devices` lists.")]
Inputs = Annotated[Path | None, Option("-i", "--inputs", help="An .npz file; else random values.")]
Shapes = Annotated[
    list[str] | None,
    Option("--input-shape", metavar="NAME=1x128", help="Binds or names sizes. Repeatable."),
]
Carry = Annotated[
    list[str] | None,
    Option(
        metavar="OUTPUT=INPUT", help="State that a stream feeds back; * is any text. Repeatable."
    ),
]
Samples = Annotated[
    list[Path] | None,
    Option(metavar="IN.npz", help="Real inputs, or a folder of them, to aim at. Repeatable."),
]
Tolerance = Annotated[
    float | None,
    Option(help="Allow float outputs this relative error, such as 0.02. Needs --sample."),
]
Constants = Annotated[Path | None, Option(help="An .npz file of inputs to fix at compile time.")]
Direct = Annotated[bool, Option("--no-winograd", help="Compute every sum of products directly.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
Authority = Annotated[
    Path | None, Option(metavar="FILE", help="A private authority's certificate to trust, as PEM.")
]
Private = Annotated[
    bool,
    Option("--private-network", help="Let tokens go without TLS: only your machines are on it."),
]


def _as_settings(**flags: Path | bool | None) -> None:
    """These flags stand for settings, which child processes need too."""
    os.environ.update({f"TUNER_{name.upper()}": str(v) for name, v in flags.items() if v})


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tuner {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def tune(
    workload: Words,
    target: Target = None,
    trials: Annotated[int | None, Option(help="Stop after so many trials.")] = None,
    time: Annotated[str | None, Option(help="Stop after this long: 90s, 10m, 1h.")] = None,
    threads: Threads = None,
    seed: Annotated[int, Option(help="Seeds the search.")] = 0,
    output: Annotated[Path | None, Option("-o", "--output", help="A log to merge into.")] = None,
    input_shape: Shapes = None,
    carry: Carry = None,
    sample: Samples = None,
    tolerance: Tolerance = None,
    constants: Constants = None,
    direct: Direct = False,
    server: Server = None,
    device: Key = None,
    priority: Annotated[int, Option(help="From -100 to 100. The highest gets devices first.")] = 0,
    detach: Annotated[bool, Option("--detach", help="Submit the job and return.")] = False,
    as_json: AsJson = False,
) -> None:
    """Search for a workload's fastest schedule. With no budget it gets 60 s."""
    from tuner.cli.arguments import parse_workload
    from tuner.cli.tuning import run_tune
    from tuner.compiling.given import Given
    from tuner.schema.words import parse_carry, parse_duration, parse_input_shapes

    unwind_on_signals()
    shapes = parse_input_shapes(input_shape)
    given = Given(
        parse_workload(workload),
        shapes,
        constants,
        not direct,
        sample,
        parse_carry(carry),
        tolerance,
    )
    options = {"target": target, "trials": trials, "threads": threads, "seed": seed}
    options |= {"device": device, "priority": priority}
    time_s = None if time is None else parse_duration(time)
    run_tune(given, {"time_s": time_s, **options}, output, server, detach, as_json)


@app.command("compile")
def compile_(
    workload: Words,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    log: Logs = None,
    server: Server = None,
    target: Target = None,
    threads: Threads = None,
    strict: Annotated[bool, Option("--strict", help="Fail unless every kernel is tuned.")] = False,
    constants: Constants = None,
    direct: Direct = False,
    input_shape: Shapes = None,
    carry: Carry = None,
    sample: Samples = None,
    tolerance: Tolerance = None,
    name: Annotated[str | None, Option(metavar="PREFIX", help="Starts the C names.")] = None,
    as_json: AsJson = False,
) -> None:
    """Build a shared library, applying the records in the given logs."""
    from tuner.cli.arguments import parse_workload
    from tuner.cli.modules import print_compiled
    from tuner.compiling.compile import compile
    from tuner.runtime.manifest import replaceable_files
    from tuner.schema.words import parse_carry, parse_input_shapes
    from tuner.system.activity import show_activity
    from tuner.system.garbage import collect_seldom

    unwind_on_signals()
    replaceable_files(output)  # Refuses a bad folder before the work is done.
    show_activity()
    collect_seldom()
    module = compile(
        parse_workload(workload),
        log=log,
        server=server,
        target=target,
        threads=threads,
        strict=strict,
        constants=constants,
        input_shapes=parse_input_shapes(input_shape),
        samples=sample,
        carry=parse_carry(carry),
        tolerance=tolerance,
        winograd=not direct,
        name=name,
    )
    module.save(output)
    print_compiled(module, output, as_json)


@app.command()
def run(
    folder: Folder,
    inputs: Inputs = None,
    output: Annotated[Path | None, Option("-o", "--output", help="An .npz file to write.")] = None,
    threads: Threads = None,
    profile: Annotated[bool, Option("--profile", help="Also print each kernel's time.")] = False,
) -> None:
    """Run a compiled folder once."""
    from tuner.cli.modules import run_module

    run_module(folder, inputs, output, threads, profile)


@app.command()
def bench(
    folder: Folder,
    against: Annotated[
        Path | None, Option(metavar="MODEL.onnx", help="Also time ONNX Runtime on this, in turns.")
    ] = None,
    max_error: Annotated[
        float | None,
        Option(help="With --against: fail above this relative L2 error. By default, by type."),
    ] = None,
    inputs: Inputs = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Time a compiled folder: the median and the 95th percentile."""
    from tuner.cli.bench import bench_module

    bench_module(folder, against, max_error, inputs, threads, as_json)


@app.command()
def explain(
    workload: Words,
    log: Logs = None,
    target: Target = None,
    input_shape: Shapes = None,
    carry: Carry = None,
    sample: Samples = None,
    direct: Direct = False,
    kernel: Annotated[
        str | None, Option(metavar="N|all", help="Open this kernel of a model, or each of them.")
    ] = None,
) -> None:
    """Show where a model's time goes, or a kernel's schedule tree, loop IR and source."""
    from tuner.cli.arguments import parse_workload
    from tuner.cli.explain import print_explanation
    from tuner.compiling.given import Given
    from tuner.schema.words import parse_carry, parse_input_shapes
    from tuner.system.activity import show_activity

    unwind_on_signals()
    show_activity()
    shapes = parse_input_shapes(input_shape)
    given = Given(parse_workload(workload), shapes, None, not direct, sample, parse_carry(carry))
    print_explanation(given, log, target, kernel)


@app.command()
def ops(
    op: Annotated[str | None, Argument(metavar="[OP]", show_default=False)] = None,
    as_json: AsJson = False,
) -> None:
    """List the operators, or describe one's fields and tensors."""
    from tuner.cli.ops import print_ops

    print_ops(op, as_json)


@app.command()
def serve(
    host: Annotated[
        str, Option(help="Beyond loopback it needs both tokens, and TLS.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    alone: Annotated[
        bool, Option("--no-workers", help="Start no worker and no runner of its own.")
    ] = False,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="Speak TLS with this PEM certificate or chain.")
    ] = None,
    tls_key: Annotated[
        Path | None, Option(metavar="FILE", help="Its key, unless that file holds it too.")
    ] = None,
    tls_ca: Authority = None,
    private: Private = False,
) -> None:
    """Start the REST service, the dashboard and the tracker, with a worker and a runner."""
    _as_settings(tls_cert=tls_cert, tls_key=tls_key, tls_ca=tls_ca, private_network=private)
    import_own_packages()
    from api.server import run_server

    run_server(host, port, embedded=not alone)


@app.command()
def worker(
    server: Server = None,
    queue: Annotated[
        list[str] | None,
        Option(help="search, cpu-MACHINE or another kind; by default all it can. Repeatable."),
    ] = None,
    tls_ca: Authority = None,
    private: Private = False,
) -> None:
    """Search and build for a service's jobs."""
    _as_settings(tls_ca=tls_ca, private_network=private)
    import_own_packages()
    from tuner.cli.fleet import start_worker

    start_worker(server, queue or [])


@app.command()
def runner(
    key: Annotated[str, Option(help="What jobs call this device, and those like it.")],
    server: Server = None,
    target: Target = None,
    tls_ca: Authority = None,
    private: Private = False,
) -> None:
    """Lend this machine's processor or GPU to a service."""
    _as_settings(tls_ca=tls_ca, private_network=private)
    import_own_packages()
    from tuner.cli.fleet import start_runner

    start_runner(server, key, target)


@app.command()
def devices(server: Server = None, as_json: AsJson = False) -> None:
    """List a service's devices, who holds each and who waits."""
    from tuner.cli.devices import print_devices

    print_devices(server, as_json)


@app.command()
def jobs(
    action: Annotated[
        str | None, Argument(metavar="[log|cancel|delete|prune]", show_default=False)
    ] = None,
    job_id: Annotated[str | None, Argument(metavar="[ID]", show_default=False)] = None,
    older_than: Annotated[
        str | None, Option(help="For prune: of the jobs that ended so long ago, such as 30d.")
    ] = None,
    server: Server = None,
    as_json: AsJson = False,
) -> None:
    """List the newest jobs; print one's log, cancel or delete it; or prune old trials."""
    from tuner.cli.jobs import run_jobs

    run_jobs(action, job_id, older_than, server, as_json)


@app.command()
def records(
    words: Annotated[
        list[str] | None, Argument(metavar="[WORD... | retract ID...]", show_default=False)
    ] = None,
    server: Server = None,
) -> None:
    """List the best records, such as those with conv2d c=64, or retract some."""
    from tuner.cli.records import run_records

    run_records(words or [], server)


@app.command()
def doctor(server: Server = None, device: Key = None) -> None:
    """Check that this machine can build, run and store kernels, or that a device can run them."""
    from tuner.cli.doctor import report_steps, run_doctor

    unwind_on_signals()
    if device is None:
        run_doctor(server)
        return
    import_own_packages()
    from tuner.cli.device_doctor import STEPS, device_findings

    report_steps(STEPS, device_findings(server, device))


def _run_command() -> None:
    try:
        app(prog_name="tuner")
    except SystemExit as end:
        _flush_results("")
        if end.code == _INTERRUPTED and (number := interrupting_signal()):
            sys.exit(_SIGNALLED + number)
        raise
    except OSError as error:
        if error.errno in NO_ROOM and not error.filename:
            _flush_results("\n")  # Fails again if it was standard output that had no room.
        raise


def _flush_results(ending: str) -> None:
    try:
        print(end=ending, flush=True)
    except OSError as error:
        if error.errno in NO_ROOM:
            # Or Python would try again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise TunerError(f"cannot write standard output: {error.strerror}") from None


def main() -> None:
    # Looking for cycles among all that is left would only delay the exit.
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        _run_command()
    except (TunerError, OSError, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
