"""`compile` checks the module that it ships, and says when it could not."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support.models import NETWORK_SHAPES, assert_module_matches, model, network
from tuner.codegen import module_plan
from tuner.compiling import building, compiled_folder, kernel_builds, module_check
from tuner.frontends.onnx.importer import import_model
from tuner.graph.interpret import interpret
from tuner.graph.passes import pipeline
from tuner.ir.value import Call, Op, call, rewrite
from tuner.measure.device import CandidateError, LocalDevice
from tuner.nn.builder import Graph
from tuner.schedule import winograd
from tuner.schema.trial import TrialStatus
from tuner.search.space import Space
from tuner.system import activity, process_pool

DENSE = {"op": "dense", "m": 9, "k": 70, "n": 50}
WEIGHT = {"weight": np.random.default_rng(0).standard_normal((50, 70), np.float32)}


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture
def built_once(shared_home, monkeypatch):
    monkeypatch.setenv("TUNER_HOME", str(shared_home))
    monkeypatch.setenv("TUNER_CACHE_MB", "0")


def assert_refused(workload, **options):
    with pytest.raises(tuner.TunerError, match=r"module is wrong.* elements differ"):
        tuner.compile(workload, **options)


def swap_two(array):
    array.flat[[3, 4]] = array.flat[[4, 3]]


def drop_last_weight(array):
    array.flat[np.flatnonzero(array)[-1]] = 0


@pytest.mark.parametrize("spoil", [swap_two, drop_last_weight])
@pytest.mark.usefixtures("built_once")
def test_wrong_packing_fails(spoil, monkeypatch):
    def packed(*arguments, right=compiled_folder._packed_weights):
        for array in map(np.array, right(*arguments)):
            spoil(array)
            yield array

    assert tuner.compile(DENSE, constants=WEIGHT).unchecked is None
    monkeypatch.setattr(compiled_folder, "_packed_weights", packed)
    assert_refused(DENSE, constants=WEIGHT)


def test_a_wrong_graph_pass_fails(monkeypatch):
    def drop_rectifiers(graph):
        def plain(node):
            return node.args[0] if isinstance(node, Call) and node.op == Op.MAX else None

        for statement in list(graph.statements.values()):
            graph.set_body(statement, rewrite(statement.body, plain))

    monkeypatch.setattr(pipeline, "PASSES", (*pipeline.PASSES, drop_rectifiers))
    assert_refused(model("(float[4,8] x) => (y) { a = MatMul(x, w) y = Relu(a) }", w=(8, 5)))


@pytest.mark.usefixtures("built_once")
def test_tensors_that_overlap_in_the_workspace_fail(monkeypatch):
    def all_at_zero(buffers):
        return dict.fromkeys(buffers, 0), max(buffer.bytes for buffer in buffers.values()) + 64

    assert tuner.compile(network(), input_shapes=NETWORK_SHAPES).unchecked is None
    monkeypatch.setattr(module_plan, "by_liveness", all_at_zero)
    assert_refused(network(), input_shapes=NETWORK_SHAPES)


def test_noise_does_not_excuse_a_peak_that_is_missed(monkeypatch):
    def miss_peaks(graph):
        def strict(node):
            return replace(node, op=Op.LT) if isinstance(node, Call) and node.op == Op.LE else None

        for statement in list(graph.statements.values()):
            graph.set_body(statement, rewrite(statement.body, strict))

    monkeypatch.setattr(pipeline, "PASSES", (*pipeline.PASSES, miss_peaks))
    assert_refused(model("(float[40,100] x) => (y) { y = LogSoftmax(x) }"))


def test_results_that_rounding_decides_are_not_called_wrong_nor_checked():
    source = "s[i] += x[i,k] * weight[k]\nout[i] = sin(s[i] * 1e9)"
    spec = {"op": "expr", "source": source, "shapes": {"x": [40, 700], "weight": [700]}}
    assert "rounding decides" in tuner.compile(spec).unchecked


def test_ties_that_rounding_breaks_are_not_called_wrong():
    source = "s[i,j] += x[i,k] * y[k,j]\nout[i,j] = floor(s[i,j] * 1000)"
    spec = {"op": "expr", "source": source, "shapes": {"x": [99, 300], "y": [300, 101]}}
    assert tuner.compile(spec).unchecked is None


@pytest.mark.parametrize(
    "spec",
    [
        {"op": "warp_affine", "h": 90, "w": 160, "size": 200},
        {"op": "resize", "h": 90, "w": 160, "size": 100},
        {"op": "yuv_to_rgb", "h": 480, "w": 640, "size": 224},
        {
            "op": "expr",
            "source": "out[p,i] = x[p,i] * cos(p * 10000.0 ** (-i / 32))",
            "shapes": {"x": [2048, 32]},
        },
    ],
    ids=lambda spec: spec["op"],
)
def test_nor_is_rounding_inside_a_statement_of_integers_or_indices(spec):
    assert tuner.compile(spec).unchecked is None


def test_nor_is_the_tail_of_gelu():
    module = tuner.compile(
        {"op": "expr", "source": "out[i] = gelu(x[i] - 5)", "shapes": {"x": [999]}}
    )
    result = module.run({"x": np.ones(999, np.float32)})["out"]
    np.testing.assert_allclose(result, -2 * math.erfc(4 / math.sqrt(2)), 2e-4)


def test_a_fault_in_the_tiles_that_winograd_leaves_out_fails_the_kernel(monkeypatch):
    def negated(*arguments, right=winograd.repaired):
        unsafe, direct, usual = right(*arguments).args
        return call(Op.SELECT, unsafe, call(Op.NEG, direct), usual)

    monkeypatch.setattr(winograd, "repaired", negated)
    spec = {"op": "conv2d", "n": 1, "c": 32, "h": 20, "w": 20, "k": 32, "kernel": 3, "pad": 1}
    with pytest.warns(UserWarning, match="checked elements differ.*simpler schedule"):
        tuner.compile(spec, constants={"weight": np.ones((32, 32, 3, 3), np.float32)})


def test_a_long_chain_adds_rows_to_tables_and_shows_its_progress(monkeypatch, capsys):
    def source_of(length):
        nodes = " ".join(f"t{n + 1} = MatMul(t{n}, w)" for n in range(length))
        tuner.compile(model(f"(float[4,8] t0) => (t{length}) {{ {nodes} }}", w=(8, 8))).save(
            "chain"
        )
        return Path("chain/model.c").read_text()

    monkeypatch.setattr(activity, "_QUIET_S", 0)
    for setting in ("handlers", "propagate"):
        monkeypatch.setattr(activity.LOGGER, setting, getattr(activity.LOGGER, setting))
    activity.show_activity()
    assert source_of(3).count(";") == source_of(30).count(";")
    shown = capsys.readouterr().err
    for line in ("importing nodes: 30 of 30", "building kernels: 1 of 1", "running the module"):
        assert line in shown


@pytest.mark.usefixtures("built_once")
def test_the_manifest_and_the_module_say_why_it_is_unchecked(monkeypatch):
    monkeypatch.setattr(module_check, "_MOST_SECONDS", 0)
    tuner.compile(DENSE, constants=WEIGHT).save("large")
    assert "would take" in tuner.load("large").unchecked
    assert "would take" in json.loads(Path("large/manifest.json").read_text())["unchecked"]
    assert "cannot run cuda:sm_80" in tuner.compile(DENSE, target="cuda:sm_80").unchecked


@pytest.mark.parametrize("failures", [1, 3])
def test_a_default_that_fails_gives_way_to_a_simpler_one(failures, monkeypatch):
    class Failing(LocalDevice):
        checks = 0

        def check(self, *arguments):
            self.checks += 1
            if self.checks <= failures:
                raise CandidateError(TrialStatus.WRONG_RESULT, "a planted fault")
            return super().check(*arguments)

    monkeypatch.setattr(kernel_builds, "LocalDevice", Failing)
    with pytest.warns(UserWarning, match="a planted fault.*simpler schedule"):
        module = tuner.compile(DENSE, constants=WEIGHT)
    assert "simpler schedule" in module.kernels[0].reason
    x = np.ones((9, 70), np.float32)
    np.testing.assert_allclose(module.run({"x": x})["out"], x @ WEIGHT["weight"].T, 0, 1e-4)


LAYERS = """(float[5,24] x) => (y) {{
    a = MatMul(x, w1)
    b = MatMul(a, w2)
    c = MatMul(b, w3)
    d = MatMul(c, w4)
    y = {last}
}}"""


def layers(last):
    return model(LAYERS.format(last=last), w1=(24, 25), w2=(25, 26), w3=(26, 27), w4=(27, 28))


@pytest.fixture
def kernel_checks(monkeypatch):
    class Counting(LocalDevice):
        def check(self, problem, *arguments):
            seen.append(problem)
            return super().check(problem, *arguments)

    seen = []
    monkeypatch.setattr(kernel_builds, "LocalDevice", Counting)
    monkeypatch.setattr(process_pool, "_MOST_PROCESSES", 1)
    return seen


@pytest.mark.parametrize(
    ("last", "may_hide_faults"), [("Neg(d)", False), ("ArgMax(d)", True), ("Sign(d)", True)]
)
def test_kernels_are_checked_singly_where_results_could_hide_a_fault(
    last, may_hide_faults, kernel_checks
):
    module = tuner.compile(layers(last))
    assert module.unchecked is None
    assert len(kernel_checks) == len(module.kernels) * may_hide_faults


@pytest.mark.usefixtures("kernel_checks")
def test_a_wrong_default_in_a_model_is_found_and_replaced(monkeypatch):
    def negated(space, candidate, right=Space.trace):
        trace = right(space, candidate)
        program = trace.program
        if program.statement(program.outputs[0]).extents == (5, 26):
            [own] = (statement for statement in program.statements if statement.combine)
            wrong = program.replacing(own.name, replace(own, body=call(Op.NEG, own.body)))
            trace.tree = replace(trace.tree, program=wrong)
        return trace

    monkeypatch.setattr(Space, "trace", negated)
    with pytest.warns(UserWarning, match="5x26: .*checked elements differ.*simpler schedule"):
        module = tuner.compile(layers("Neg(d)"))
    assert_module_matches(module, layers("Neg(d)"))
    with pytest.warns(UserWarning, match="simpler schedule"):
        tuner.compile(layers("Neg(d)"))


def test_a_model_that_quantises_its_data_is_built_once(monkeypatch):
    def noting(build, strict, trusts_defaults, warn, right=building.first_that_work):
        attempts.append(trusts_defaults)
        return right(build, strict, trusts_defaults, warn)

    attempts = []
    monkeypatch.setattr(building, "first_that_work", noting)
    text = LAYERS.replace("y =", "q, s, z = DynamicQuantizeLinear(d) y =")
    sizes = {f"w{n + 1}": (24 + n, 25 + n) for n in range(4)}
    assert tuner.compile(model(text.format(last="DequantizeLinear(q, s, z)"), **sizes)).kernels
    assert attempts == [False]


def test_noise_spares_what_follows_from_constants_alone():
    def noting(array):
        shapes.add(array.shape)
        return array

    shapes = set()
    proto = model("(float[4,8] x) => (y) { e = Exp(w) y = MatMul(x, e) }", w=(8, 5))
    interpret(import_model(proto, {}), {"x": np.ones((4, 8), np.float32)}, noting)
    assert shapes == {(4, 8), (4, 5)}


@pytest.mark.parametrize(("error", "runs"), [(0, 0), (1e-3, 1), (1, 2)])
def test_noisy_runs_stop_once_they_explain_the_difference(error, runs, monkeypatch):
    def noisy(*_):
        for _ in range(2):
            made.append(True)
            yield {"y": wanted * 1.001}

    made, wanted = [], np.linspace(1, 2, 9, dtype=np.float32)
    monkeypatch.setattr(module_check, "_noisy_results", noisy)
    original = module_check.Original(Graph(), {})
    fault, _ = module_check._judge(original, {}, {"y": wanted}, {"y": wanted * (1 + error)})
    assert (len(made), bool(fault)) == (runs, error == 1)
