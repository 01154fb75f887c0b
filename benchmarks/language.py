"""Times untuned language models beside llama.cpp and ONNX Runtime, and checks what they predict.

python benchmarks/language.py [--rounds 5] [--long-rounds 3] [--no-values] [NAME ...]
"""

import argparse
import operator
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import decoders
import generation
import llama_peer
import peak
from commands import figure, print_header, print_row, run_tuner
from contest import Contestant, Results, run_contest
from decoders import DECODERS, PAST, PRESENT, Decoder
from generation import OnnxRuntimeStream, Stream, our_stream
from models import Cells
from peers import Arrays, Call, Spec
from sizes import in_fresh_process

from tuner.system import host

_PROMPT, _LONG_PROMPT, _NEW = 128, 2048, 64
_OURS, _ONNX_RUNTIME, _LLAMA, _PROBE = "Ours", "ONNX Runtime", "llama.cpp", "probe"
_FLASH = ("on", "off")
"""llama.cpp's default is one of these."""
_PROBE_BYTES = 3 << 28
_PROBE_RUNS = 5
_PERPLEXITY_TOLERANCE = 0.01
_TITLES = (
    "Reading the prompt, in tokens a second. llama.cpp computes logits for the last token only,\n"
    "and the ONNX files for all. llama.cpp has the better of flash attention on and off.",
    f"Decoding {_NEW} tokens after it, in tokens a second. llama.cpp keeps its cache in float16,\n"
    "and does not choose a token. The others keep float32, and choose in Python.",
    "The bytes that a step must read, and their rate as a share of the probe's best.",
    "Perplexity on Python's language reference, and greedy tokens in float32. Both runtimes read\n"
    "the same file. GPT-2's perplexity is high in 4 bits because its output layer is rounded too.",
)


def _generate(stream: Stream, prompt: Sequence[int]) -> list[float]:
    """Milliseconds for the prompt and for the new tokens, after a warm-up as in llama-bench."""
    next(generation.greedy(stream, prompt[:_PROMPT]))
    tokens, start = generation.greedy(stream, prompt), time.perf_counter()
    next(tokens)
    middle = time.perf_counter()
    for _ in range(_NEW):
        next(tokens)
    return [(middle - start) * 1e3, (time.perf_counter() - middle) * 1e3]


def _streaming(load: Callable[[int], Stream], _: Spec, arrays: Arrays, threads: int) -> Call:
    return partial(_generate, load(threads), arrays["prompt"])


def _llama(path: Path, flash: str, _: Spec, arrays: Arrays, threads: int) -> Call:
    return partial(llama_peer.milliseconds, path, flash, threads, len(arrays["prompt"]), _NEW)


def _probe(spec: Spec, arrays: Arrays, threads: int) -> Call:
    """Its best time stands for both phases, so that it takes turns with the engines."""
    read = peak.reads("cpu", _PROBE_BYTES, spec, arrays, threads)
    return lambda: [min(timeit.repeat(read, number=1, repeat=_PROBE_RUNS)) * 1e3] * 2


def _phase(both: Results, index: int) -> tuple[Results, str]:
    """The samples of the prompt (0) or of decoding (1), and llama.cpp's better setting for it."""
    own = replace(both, samples={who: ms[index::2] for who, ms in both.samples.items()})
    flash = own.fastest(_FLASH, _OURS)
    return replace(own, samples=own.samples | {_LLAMA: own.samples[flash]}), flash


def _speed(results: Results, flash: str, tokens: int) -> Cells:
    rivals = _LLAMA, _ONNX_RUNTIME
    cells: Cells = {who: f"{tokens * 1e3 / results.ms(who):.0f}" for who in (_OURS, *rivals)}
    cells |= {f"To {who}": figure(results.speed_up(_OURS, who)) for who in rivals}
    cells["To the faster"] = figure(results.speed_up(_OURS, results.fastest(rivals, _OURS)))
    return cells | {"Flash attention": flash}


def _bandwidth(decoding: Results, decoder: Decoder, prompt: int) -> Cells:
    files = decoders.traffic(decoder.path()), llama_peer.traffic(llama_peer.path_of(decoder))
    in_onnx, in_gguf = (traffic.at(prompt + _NEW / 2) for traffic in files)
    bytes_per_ms = _PROBE_BYTES / min(decoding.samples[_PROBE])
    cells: Cells = {"Probe GB/s": f"{bytes_per_ms / 1e6:.1f}"}
    cells["Its worst round"] = f"{_PROBE_BYTES / max(decoding.samples[_PROBE]) / 1e6:.1f}"
    cells |= {"ONNX MB": f"{in_onnx / 1e6:.0f}", "llama.cpp MB": f"{in_gguf / 1e6:.0f}"}
    for who, size in ((_OURS, in_onnx), (_LLAMA, in_gguf), (_ONNX_RUNTIME, in_onnx)):
        share = size * _NEW / decoding.ms(who) / bytes_per_ms
        cells[who] = f"{share:.0%}" + ", faster than the probe" * (share > 1)
    return cells


def timings(decoder: Decoder, module: Path, prompt: int, threads: int, rounds: int) -> list[Cells]:
    """The cells of the tables of the prompt, of decoding and of bandwidth."""
    contestants: dict[str, Contestant] = {
        _OURS: partial(_streaming, partial(our_stream, module)),
        _ONNX_RUNTIME: partial(_streaming, partial(OnnxRuntimeStream, decoder.path())),
        **{flash: partial(_llama, llama_peer.path_of(decoder), flash) for flash in _FLASH},
        _PROBE: _probe,
    }
    arrays = {"prompt": generation.english(decoder, prompt)}
    results = run_contest(contestants, {}, threads, rounds, arrays, None, turn=operator.call)
    reading, (decoding, flash) = _phase(results, 0), _phase(results, 1)
    speeds = _speed(*reading, prompt), _speed(decoding, flash, _NEW)
    return [{"Prompt": prompt} | own for own in (*speeds, _bandwidth(decoding, decoder, prompt))]


def values(decoder: Decoder, module: Path, threads: int) -> tuple[Cells, bool]:
    """The cells of the table of values, and whether they are right."""
    stream = our_stream(module, threads)
    ours = generation.perplexity(stream, decoder)
    theirs = generation.perplexity(OnnxRuntimeStream(decoder.path(), threads), decoder)
    is_right = abs(ours / theirs - 1) <= _PERPLEXITY_TOLERANCE
    cells: Cells = {"Our perplexity": figure(ours), "ONNX Runtime's": figure(theirs)}
    cells["Difference"], continued = f"{ours / theirs - 1:+.2%}", "-"
    if not decoder.is_four_bit:
        same = generation.prompts_continued_as_by_pytorch(stream, decoder, _NEW)
        continued = f"{same} of {len(generation.PROMPTS)}"
        is_right &= same == len(generation.PROMPTS)
    return cells | {f"Prompts whose {_NEW} greedy tokens are PyTorch's": continued}, is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"among {', '.join(DECODERS)}")
    parser.add_argument("--rounds", type=int, default=5, help=f"at {_PROMPT} tokens; 0 for none")
    parser.add_argument("--long-rounds", type=int, default=3, help=f"at {_LONG_PROMPT}, likewise")
    parser.add_argument("--no-values", action="store_true", help="only the timings")
    options, threads = parser.parse_args(), host.usable_cores()
    if unknown := set(options.names) - set(DECODERS):
        parser.error(f"there is no model called {min(unknown)}")
    tables: list[list[Cells]] = [[] for _ in _TITLES]
    wrong = []

    def record(table: list[Cells], name: str, cells: Cells) -> None:
        table.append({"Model": name} | cells)
        print("; ".join(f"{key} {cell}" for key, cell in table[-1].items()), flush=True)

    for name in options.names or DECODERS:
        decoder = DECODERS[name]
        with tempfile.TemporaryDirectory() as folder:
            home, module = Path(folder, "home"), Path(folder, "module")
            carry = f"--carry={PRESENT}*={PAST}*"
            _, seconds, _ = run_tuner(home, "compile", decoder.path(), carry, "-o", module)
            print(f"{name} compiled in {seconds:.0f} s", flush=True)
            for prompt, rounds in ((_PROMPT, options.rounds), (_LONG_PROMPT, options.long_rounds)):
                if rounds and prompt + _NEW <= decoder.longest_context:
                    rows = timings(decoder, module, prompt, threads, rounds)
                    for table, cells in zip(tables[:-1], rows, strict=True):
                        record(table, name, cells)
            if not options.no_values:
                # Its own process takes the runtimes' threads with it when it ends.
                cells, is_right = in_fresh_process(values, decoder, module, threads)
                record(tables[-1], name, cells)
                wrong += [name] * (not is_right)
    for title, table in zip(_TITLES, tables, strict=True):
        if table:
            print(f"\n{title}\n")
            print_header(*table[0])
            for cells in table:
                print_row(*cells.values())
    if wrong:
        raise SystemExit(f"wrong values: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
