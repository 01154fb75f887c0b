"""A module's numbers and tables as assembly, and the C that reads them.

An image refers to its own parts and to its kernels by their distance from its start. So one that
holds its kernels runs wherever it is copied to.
"""

from collections.abc import Iterator
from itertools import count

from tuner.targets.cpu.codegen.tables import MEMORIES, NUMBERS, TABLES, Facts, Function

MARK = b"TensorTunerImage"
"""An image starts with it, and then with its length."""
_FIRST_FACT = len(MARK) // 8 + 1
_START = f"""\
.text; .balign 64; .globl tt_image; .hidden tt_image
tt_image: .ascii "{MARK.decode()}"
.quad .Limage_end - tt_image"""
_READING = """\
extern const int64_t tt_image[] __attribute__((visibility("hidden")));
typedef int64_t tt_kernel_entry;
#define TT_IN_IMAGE(type, distance) ((type *)((uintptr_t)tt_image + (distance)))
#define TT_KERNEL(entry) TT_IN_IMAGE(tt_kernel, entry)"""


def print_image(facts: Facts, kernels: str = "") -> str:
    lines = [*(f".set {name}, {number}" for number, name in enumerate(MEMORIES)), _START]
    lines += (f".quad {facts.numbers[name]}" for name in NUMBERS)
    lines += (f".quad .L{name} - tt_image" for name in TABLES)
    for name, table in facts.tables.items():
        lines += [f".L{name}:", *(f".quad {', '.join(_words(row))}" for row in table)]
    return "\n".join([*lines, kernels, ".Limage_end:"])


def print_room(size: int) -> str:
    """An empty image, for another to be copied over."""
    return f"{_START}\n.zero {size}\n.Limage_end:"


def span_of_image(binary: bytes) -> slice:
    start = binary.index(MARK)
    length = binary[start + len(MARK) : start + 8 * _FIRST_FACT]
    return slice(start, start + int.from_bytes(length, "little"))


def read_from_image() -> tuple[str, str]:
    """The definitions of the numbers, and those of the tables."""
    words = (f"tt_image[{at}]" for at in count(_FIRST_FACT))
    numbers = [f"#define {name} ((size_t){next(words)})" for name in NUMBERS]
    tables = [
        f"#define {name} TT_IN_IMAGE(const {row_type}, {next(words)})"
        for name, row_type in TABLES.items()
    ]
    return "\n".join([_READING, *numbers]), "\n".join(tables)


def _words(field: object) -> Iterator[str]:
    if isinstance(field, tuple):
        for own in field:
            yield from _words(own)
    else:
        yield f"{field} - tt_image" if isinstance(field, Function) else str(field)
