"""Turns users' labels into identifiers that are safe in C, CUDA, OpenCL C and isl's notation."""

import re
from collections.abc import Container

_RESERVED = re.compile(
    r"""
    alignas|alignof|asm|auto|bool|break|case|char|const|constexpr|continue|default|do|double|else
    |enum|extern|false|float|for|goto|if|inline|int|linux|long|nullptr|offsetof|register|restrict
    |return|short|signed|sizeof|static|static_assert|struct|switch|thread_local|true|typedef
    |typeof\w*|union|unix|unsigned|void|volatile|while
    |and|ceild?|exists|floord?|implies|infinity|infty|max|min|mod|nan|not|or|rat
    |item
    |catch|class|compl|concept|\w*_cast|\w*_eq|bit(and|or)|co_\w+|consteval|constinit|decltype
    |delete|explicit|export|friend|mutable|namespace|new|noexcept|operator|private|protected|public
    |requires|template|this|throw|try|typeid|typename|using|virtual|xor
    |barrier|complex|constant|generic|global|imaginary|kernel|local|pipe|quad|uniform|vec_step
    |(read|write)_(only|write)|cl_\w+|(u?(char|short|int|long)|half|float|double|bool)\d*
    |tt_\w*|\w*_t|[fiu](8|16|32|64)(x\d+\w*)?
    """,
    re.VERBOSE,
)


def fresh_name(label: str, taken: Container[str]) -> str:
    """Lower case, because headers define macros in upper case."""
    stem = re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")[:32]
    if not stem[:1].isalpha() or _RESERVED.fullmatch(stem):
        stem = f"v_{stem}_"
    name, copies = stem, 1
    while name in taken:
        copies += 1
        name = f"{stem}_{copies}"
    return name
