"""Writes text with a decoder in Tensor Tuner or ONNX Runtime, and compares what they predict."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, Protocol

import numpy as np
import peers
from decoders import PAST, PRESENT, Decoder
from zoo import Arrays

import tuner

PROMPTS = (
    "The capital of France is",
    "Once upon a time, in a village by the sea, there lived",
    "def fibonacci(n):\n",
    "Water boils at a lower temperature on a mountain because",
)
_WINDOWS, _WINDOW = 8, 512
_READ_AT_ONCE = 480
"""The rest of a window is read token by token, so that the kernels of decoding are judged too."""


class Stream(Protocol):
    def run(self, feeds: Arrays, /) -> Arrays: ...

    def reset(self) -> None: ...


def our_stream(folder: Path, threads: int) -> Stream:
    return tuner.load(folder, threads).stream()


class OnnxRuntimeStream:
    """Its cache stays in its own memory: each run's outputs are bound as the next one's inputs."""

    def __init__(self, model: Path, threads: int) -> None:
        self._session = peers.session(model, threads)
        self._binding = self._session.io_binding()
        self._past = [own for own in self._session.get_inputs() if own.name.startswith(PAST)]
        self._names = [own.name for own in self._past]
        self._outputs = ["logits", *(name.replace(PAST, PRESENT) for name in self._names)]
        self.reset()

    def reset(self) -> None:
        for own in self._past:
            shape = [size if isinstance(size, int) else 0 for size in own.shape]
            self._binding.bind_cpu_input(own.name, np.zeros(shape, np.float32))

    def run(self, feeds: Arrays) -> Arrays:
        for name, array in feeds.items():
            self._binding.bind_cpu_input(name, array)
        for name in self._outputs:
            self._binding.bind_output(name)
        self._session.run_with_iobinding(self._binding)
        logits, *cache = self._binding.get_outputs()
        for name, value in zip(self._names, cache, strict=True):
            self._binding.bind_ortvalue_input(name, value)
        return {"logits": logits.numpy()}


def logits_of(stream: Stream, tokens: Sequence[int], earlier: int) -> np.ndarray:
    end = earlier + len(tokens)
    feeds = {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(earlier, end)[None],
    }
    return stream.run(feeds)["logits"][0]


def greedy(stream: Stream, prompt: Sequence[int]) -> Iterator[int]:
    """The first token costs the prompt's run, and each later one a step of decoding."""
    stream.reset()
    unread, earlier = prompt, 0
    while True:
        token = int(logits_of(stream, unread, earlier)[-1].argmax())
        yield token
        unread, earlier = [token], earlier + len(unread)


def _tokenizer(decoder: Decoder) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained(decoder.repository)


def english(decoder: Decoder, length: int) -> list[int]:
    """The first tokens of Python's language reference, as its help shows it."""
    text = " ".join(word for topic in sorted(topics) for word in topics[topic].split())
    return _tokenizer(decoder).encode(text).ids[:length]


def prompts_continued_as_by_pytorch(stream: Stream, decoder: Decoder, new: int) -> int:
    import torch
    from transformers import GenerationConfig

    network, tokenizer, same = decoder.in_pytorch(), _tokenizer(decoder), 0
    # The model's own settings would stop at the end of a text.
    network.generation_config = GenerationConfig(max_new_tokens=new, do_sample=False)
    for prompt in (tokenizer.encode(text).ids for text in PROMPTS):
        ids = torch.tensor([prompt])
        [expected] = network.generate(ids, attention_mask=torch.ones_like(ids)).tolist()
        same += [*prompt, *islice(greedy(stream, prompt), new)] == expected
    return same


def perplexity(stream: Stream, decoder: Decoder) -> float:
    surprises = []
    for window in np.reshape(english(decoder, _WINDOWS * _WINDOW), (_WINDOWS, _WINDOW)):
        stream.reset()
        starts = [0, *range(_READ_AT_ONCE, _WINDOW - 1)]
        for start, end in zip(starts, [*starts[1:], _WINDOW - 1], strict=True):
            logits = logits_of(stream, window[start:end], start)
            logits = logits - logits.max(1, keepdims=True)
            actual = logits[np.arange(end - start), window[start + 1 : end + 1]]
            surprises += (np.log(np.exp(logits).sum(1)) - actual).tolist()
    return math.exp(np.mean(surprises))
