"""Real text and photographs as inputs: some to calibrate on, and others that stay unseen."""

from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics

import numpy as np
from sized_models import cached, from_wheel
from zoo import Arrays

Split = tuple[list[Arrays], list[Arrays]]
SAMPLES = 24
UNSEEN = 16
_TOKENS, _SIDE = 128, 224
_PHOTOGRAPHS = (
    ("astronaut.png", "coffee.png", "rocket.jpg", "camera.png", "hubble_deep_field.jpg", "ihc.png"),
    (
        *("chelsea.png", "motorcycle_left.png", "coins.png", "retina.jpg"),
        # Some of these have far less contrast than any sample.
        *("moon.png", "clock_motion.png", "gravel.png", "page.png"),
    ),
)


def passages(repository: str, with_types: bool) -> Split:
    """Of Python's manual, each from another topic."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(repository)
    tokenizer.no_padding()
    tokenizer.enable_truncation(_TOKENS)
    each = (tokenizer.encode(" ".join(text.split())).ids for text in topics.values())
    full = list(dict.fromkeys(tuple(ids) for ids in each if len(ids) == _TOKENS))
    feeds = [
        {"input_ids": (ids := np.array([own])), "attention_mask": np.ones_like(ids)}
        | ({"token_type_ids": 0 * ids} if with_types else {})
        for own in full[: SAMPLES + UNSEEN]
    ]
    return feeds[:SAMPLES], feeds[SAMPLES:]


def crops(mean: tuple[float, ...], deviation: tuple[float, ...]) -> Split:
    """Of scikit-image's photographs. No unseen crop is from one that is used to calibrate."""
    import cv2

    def crop(name: str) -> Arrays:
        image = cv2.imread(str(folder / name))[..., ::-1]
        side = int(min(image.shape[:2]) * rng.uniform(0.6, 1))
        top, left = (rng.integers(length - side + 1) for length in image.shape[:2])
        part = cv2.resize(
            image[top : top + side, left : left + side],
            (_SIDE, _SIDE),
            interpolation=cv2.INTER_AREA,
        )
        pixels = ((part / 255 - mean) / deviation).transpose(2, 0, 1)[None]
        return {"pixel_values": np.ascontiguousarray(pixels, np.float32)}

    folder = cached("photographs", partial(from_wheel, "scikit-image==0.25.2", "skimage/data/"))
    rng, (seen, unseen) = np.random.default_rng(0), _PHOTOGRAPHS
    return (
        [crop(seen[n * len(seen) // SAMPLES]) for n in range(SAMPLES)],
        [crop(unseen[n % len(unseen)]) for n in range(UNSEEN)],
    )


INPUTS: dict[str, Callable[[], Split]] = {
    "minilm": partial(passages, "Xenova/all-MiniLM-L6-v2", with_types=True),
    "distilbert": partial(passages, "distilbert/distilbert-base-uncased", with_types=False),
    "vit": partial(crops, (0.5,) * 3, (0.5,) * 3),
    "resnet50": partial(crops, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
