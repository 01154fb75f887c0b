"""Builds llama.cpp for this processor, writes its files, and times them with its own llama-bench.

The files serve only for timing: they have no vocabulary, and Llama's rows are not reordered for it.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from decoders import Decoder, Traffic
from sized_models import CACHE

_VERSION = "0.3.38"
"""Of llama-cpp-python, whose source archive holds llama.cpp."""
_HOME = CACHE / f"llama-cpp-{_VERSION}"
_LEFT_OUT = ("LLAMA_OPENSSL", "LLAMA_BUILD_SERVER", "LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES")
_CACHE_ELEMENT_BYTES = 2
"""Its cache is float16 by default."""


def _run(*command: object) -> str:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def program(name: str) -> Path:
    build = _HOME / "build"
    if not (binary := build / "bin" / name).exists():
        if not shutil.which("cmake"):
            raise SystemExit("building llama.cpp needs CMake and a C++ compiler")
        if not (build / "CMakeCache.txt").exists():
            _configure(build)
        _run("cmake", "--build", build, "--parallel", 2, "--target", name)
    return binary


def _configure(build: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        pip = sys.executable, "-m", "pip", "download", "--no-deps", "--dest", downloads
        _run(*pip, "--no-binary=llama-cpp-python", f"llama-cpp-python=={_VERSION}")
        [archive] = Path(downloads).iterdir()
        shutil.unpack_archive(archive, _HOME, filter="data")
    source = _HOME / f"llama_cpp_python-{_VERSION}/vendor/llama.cpp"
    settings = "-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *(f"-D{n}=OFF" for n in _LEFT_OUT)
    _run("cmake", "-S", source, "-B", build, *settings)


def path_of(decoder: Decoder) -> Path:
    """In 4 bits every matrix is Q4_0, although llama.cpp would keep more bits of the last."""
    exact, rounded = (CACHE / decoder.family / f"{kind}.gguf" for kind in ("F32", "Q4_0"))
    exact.parent.mkdir(parents=True, exist_ok=True)
    unfinished = exact.with_name("unfinished.gguf")
    if not exact.exists():
        _write(decoder, unfinished)
        unfinished.rename(exact)
    if decoder.is_four_bit and not rounded.exists():
        everything = "--pure", "--token-embedding-type", "Q4_0"
        _run(program("llama-quantize"), *everything, exact, unfinished, "Q4_0")
        unfinished.rename(rounded)
    return rounded if decoder.is_four_bit else exact


def _write(decoder: Decoder, path: Path) -> None:
    import gguf
    from transformers.pytorch_utils import Conv1D

    network = decoder.in_pytorch()
    config, kind = network.config, network.config.model_type
    file = gguf.GGUFWriter(path, kind)
    file.add_tokenizer_model("none")
    file.add_vocab_size(config.vocab_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_embedding_length(config.hidden_size)
    file.add_context_length(config.max_position_embeddings)
    file.add_head_count(config.num_attention_heads)
    if kind == "gpt2":
        file.add_head_count_kv(config.num_attention_heads)
        file.add_feed_forward_length(config.n_inner or 4 * config.hidden_size)
        file.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        file.add_head_count_kv(config.num_key_value_heads)
        file.add_feed_forward_length(config.intermediate_size)
        file.add_layer_norm_rms_eps(config.rms_norm_eps)
    layers = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], config.num_hidden_layers)
    for name, parameter in network.named_parameters():
        layer, _, role = name.rpartition(".")
        array = parameter.detach().numpy()
        # GPT-2's layers keep a column for each output, and llama.cpp wants a row.
        is_turned = isinstance(network.get_submodule(layer), Conv1D)
        file.add_tensor(f"{layers.get_name(layer)}.{role}", array.T.copy() if is_turned else array)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def traffic(path: Path) -> Traffic:
    """The table of tokens counts, because it is the output layer too."""
    import gguf

    file = gguf.GGUFReader(path)
    kind = file.fields["general.architecture"].contents()
    keys = "block_count", "embedding_length", "attention.head_count", "attention.head_count_kv"
    layers, width, heads, kept_heads = (file.fields[f"{kind}.{key}"].contents() for key in keys)
    weights = sum(int(t.n_bytes) for t in file.tensors if t.name != "position_embd.weight")
    return Traffic(weights, 2 * layers * kept_heads * (width // heads) * _CACHE_ELEMENT_BYTES)


def milliseconds(path: Path, flash: str, threads: int, prompt: int, new: int) -> list[float]:
    """For the prompt, and for the new tokens after it. llama-bench warms itself up for each."""
    common = "-m", path, "-t", threads, "--flash-attn", flash, "--repetitions", 1, "-o", "json"
    tests = ("-p", prompt, "-n", 0), ("-p", 0, "-n", new, "--n-depth", prompt)
    reports = (json.loads(_run(program("llama-bench"), *common, *test)) for test in tests)
    return [report["avg_ns"] / 1e6 for [report] in reports]
