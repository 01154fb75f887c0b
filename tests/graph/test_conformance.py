"""ONNX's own node cases for each operator that we claim: right values, or a reasoned refusal."""

import re
import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import tuner
from tests.support.processes import ROOT
from tuner.driver.models import open_model
from tuner.graph.onnx_import.registry import OPERATORS

DOCS = (ROOT / "docs/models.md").read_text()
SHAPE_GIVING = re.compile(r"'([^']*)'(, depends on the inputs' values| has shape \[0\])")


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        every = load_model_tests(kind="node")
    return [c for c in every if len(c.model.graph.node) == 1 and op_of(c) in OPERATORS]


def op_of(case):
    return case.model.graph.node[0].op_type


def by_name(values, data):
    arrays = (onnx.numpy_helper.to_array(d) if isinstance(d, onnx.TensorProto) else d for d in data)
    return {value.name: array for value, array in zip(values, arrays, strict=True)}


def accepted(case):
    """Its inputs, and apart from them those that give shapes. None if it is refused."""
    feeds, constants = by_name(case.model.graph.input, case.data_sets[0][0]), {}
    while True:
        try:
            open_model(case.model, None, constants).extract()
            return feeds, constants
        except tuner.InputError as error:
            if not ((found := SHAPE_GIVING.search(str(error))) and found[1] in feeds):
                return None
            constants[found[1]] = feeds.pop(found[1])


@pytest.mark.parametrize("op", sorted(OPERATORS))
def test_no_case_gives_a_wrong_value(op):
    passed = 0
    for case in (case for case in cases() if op_of(case) == op):
        if not (given := accepted(case)):
            continue
        results = tuner.compile(case.model, constants=given[1], threads=1).run(given[0])
        for name, expected in by_name(case.model.graph.output, case.data_sets[0][1]).items():
            tolerances = {"rtol": case.rtol, "atol": case.atol}
            np.testing.assert_allclose(
                results[name], expected, **tolerances, err_msg=case.name, strict=True
            )
        passed += 1
    assert passed


def test_the_docs_list_the_operators_and_the_count():
    listed = re.findall(
        r"\w+", " ".join(re.findall(r"^\| [A-Z][\w ,-]+ \| `([\w ]+)` \|$", DOCS, re.M))
    )
    assert sorted(listed) == sorted(OPERATORS)
    passing = sum(accepted(case) is not None for case in cases())
    assert f"Of the {len(cases())} single-node" in DOCS
    assert f"{passing} pass and {len(cases()) - passing} are refused" in DOCS
