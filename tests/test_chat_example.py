"""examples/chat.py, with a made-up decoder whose every token depends on the whole conversation."""

import io
import runpy
import sys

import numpy as np
import onnx
import pytest

from tests.support.models import model
from tests.support.processes import ROOT

tokenizers = pytest.importorskip("tokenizers")

START, END = "<|im_start|>", "<|im_end|>"
WORDS = [END, START, "?", "system", "user", "assistant", "red", "green", "blue", "sky", "sea"]
WIDTH = 8
DECODER = f"""
(int64[1, new] input_ids, int64[1, total] attention_mask, int64[1, new] position_ids,
 float[1, past, {WIDTH}] "past_key_values.0") =>
(float[1, new, {len(WORDS)}] logits, float[1, ?, {WIDTH}] "present.0") {{
    meanings = Gather(words, input_ids)
    turns = Gather(places, position_ids)
    x = Mul(meanings, turns)
    "present.0" = Concat<axis=1>("past_key_values.0", x)
    shares = Cast<to=1>(attention_mask)
    history = MatMul(shares, "present.0")
    joined = Add(x, history)
    mixed = Sin(joined)
    logits = MatMul(mixed, head)
}}"""


def answer_without_a_cache(conversation, words, places, head):
    """Adds the answer's tokens to the conversation, and returns its text."""
    start = len(conversation)
    while True:
        x = words[conversation] * places[: len(conversation)]
        if (token := (np.sin(x[-1] + x.sum(0)) @ head).argmax()) == WORDS.index(END):
            return " ".join(WORDS[own] for own in conversation[start:] if WORDS[own] != START)
        conversation.append(token)


def test_each_answer_follows_from_all_earlier_turns(monkeypatch, capsys):
    shapes = {"words": (len(WORDS), WIDTH), "places": (200, WIDTH), "head": (WIDTH, len(WORDS))}
    rng = np.random.default_rng(0)
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    onnx.save(model(DECODER, **weights), "decoder.onnx")
    vocabulary = {word: token for token, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens([START, END])
    questions = ["red sky", "blue sea", "red sky"]
    monkeypatch.setattr(tokenizers.Tokenizer, "from_pretrained", lambda _: tokenizer)
    monkeypatch.setattr(sys, "argv", ["chat.py", "decoder.onnx"])
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(questions)))

    example = runpy.run_path(ROOT / "examples/chat.py", run_name="__main__")

    conversation, answers = tokenizer.encode(example["SYSTEM"]).ids, []
    for question in questions:
        conversation += tokenizer.encode(f"{END}{START}user {question}{END}{START}assistant").ids
        answers.append(answer_without_a_cache(conversation, **weights))
    assert len(set(answers) - {""}) == len(questions)
    assert capsys.readouterr().out == "".join(f"> {answer}\n" for answer in answers) + "> "
