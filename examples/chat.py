"""Talks with SmolLM2 through a stream, which keeps the model's cache from one turn to the next.

It takes an ONNX decoder whose tensors are named as on the Hugging Face hub, and needs `tokenizers`.
"""

import argparse
import sys
from collections.abc import Iterator

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tuner

SYSTEM = "<|im_start|>system\nYou are a helpful assistant."
TURN = "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
LONGEST_ANSWER = 256


class Chat:
    def __init__(self, stream: tuner.Stream, tokenizer: Tokenizer) -> None:
        self.stream, self.tokenizer = stream, tokenizer
        self.length = 0
        self.unread = tokenizer.encode(SYSTEM).ids

    def answer(self, question: str) -> Iterator[str]:
        self.unread += self.tokenizer.encode(TURN.format(question)).ids
        decoder = DecodeStream(skip_special_tokens=True)
        for _ in range(LONGEST_ANSWER):
            token = self.next_token()
            if token == self.tokenizer.token_to_id("<|im_end|>"):
                return
            self.unread.append(token)
            yield decoder.step(self.tokenizer, token) or ""

    def next_token(self) -> int:
        """The model reads only the tokens that it has not seen yet."""
        end = self.length + len(self.unread)
        feeds = {
            "input_ids": np.array([self.unread], np.int64),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(self.length, end, dtype=np.int64)[None],
        }
        logits = self.stream.run({name: feeds[name] for name in self.stream.inputs})["logits"]
        self.length, self.unread = end, []
        return int(logits[0, -1].argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the decoder's ONNX file")
    module = tuner.compile(parser.parse_args().model, carry={"present.*": "past_key_values.*"})
    chat = Chat(module.stream(), Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"))
    print("> ", end="", flush=True)
    for line in sys.stdin:
        for text in chat.answer(line.strip()):
            print(text, end="", flush=True)
        print("\n> ", end="", flush=True)


if __name__ == "__main__":
    main()
