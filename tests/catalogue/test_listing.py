"""What is said of the operators comes from their schemas, and what lies outside is refused."""

import json

import pytest
from typer.testing import CliRunner

import tuner
from tests.support.processes import ROOT
from tuner.cli.arguments import parse_workload
from tuner.cli.main import app
from tuner.frontends.catalogue.listing import list_operators
from tuner.frontends.catalogue.reference import reference
from tuner.frontends.catalogue.registry import OPERATORS
from tuner.frontends.catalogue.workload import operator_tasks
from tuner.schema.request import JobRequest
from tuner.tuning.submission import new_job


def test_the_reference_is_current():
    command = "python -m tuner.frontends.catalogue.reference > docs/operators.md"
    assert (ROOT / "docs/operators.md").read_text() == reference(), f"run: {command}"


def test_the_command_lists_and_describes():
    def output(*words):
        return CliRunner().invoke(app, ["ops", *words], catch_exceptions=False).stdout

    assert [line.split()[0] for line in output().splitlines()[1:]] == list(OPERATORS)
    assert "x[128,768] *weight[3072,768] *bias[3072]" in output("dense")
    fields = {field["name"]: field for field in json.loads(output("conv2d", "--json"))["fields"]}
    assert list(fields)[:6] == ["n", "c", "h", "w", "k", "kernel"]
    assert (fields["stride"]["default"], fields["kernel"]["required"]) == (1, True)
    assert "int8" in fields["dtype"]["choices"]
    with pytest.raises(tuner.InputError, match="did you mean 'attention'"):
        output("atention")


def test_each_operator_takes_the_types_that_it_lists_and_no_other():
    for operator in list_operators():
        for dtype in {"float16", "uint8", "int64", "bool"}:
            spec = operator.example | {"dtype": dtype}
            if dtype not in operator.types:
                with pytest.raises(tuner.InputError, match=f"{operator.op}: dtype: .*'{dtype}'"):
                    operator_tasks(spec)
            elif operator.op != "arithmetic":  # Its example scales by a fraction.
                tasks = operator_tasks(spec).graph
                assert dtype in {tensor.dtype for tensor in (*tasks.inputs, *tasks.outputs)}, spec


def test_a_target_that_an_operator_lacks_is_refused_by_name(monkeypatch):
    spec, refusal = {"op": "softmax", "rows": 2, "cols": 3}, "softmax does not run on cpu; only on"
    monkeypatch.setattr(OPERATORS["softmax"], "targets", ("cuda",))
    for refused in (
        lambda: tuner.compile(spec),
        lambda: tuner.tune({"named": spec}, trials=1),
        lambda: new_job(JobRequest(workload=spec), is_local=False),
    ):
        with pytest.raises(tuner.InputError, match=refusal):
            refused()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("attention heads=3 key_heads=2 queries=4 depth=5", "key_heads: 2 must divide heads=3"),
        ("attention heads=3 queries=4 depth=5 mask=bool mask_shape=2,1,4", "do not broadcast"),
        ("attention heads=3 queries=4 depth=5 mask=bool mask_shape=3", "must end in the 4 keys"),
        ("encoder_layer tokens=3 width=7 heads=2 hidden=5", "heads: 2 must divide width=7"),
        ("embedding tokens=9 vocabulary=5 width=3 positions=8", "8 are too few for 9 tokens"),
        ("conv1d n=1 c=2 w=5 k=2 kernel=3 dtype=int8 batch_norm=true", "batch_norm: with int8"),
        ("conv_transpose1d n=1 c=2 w=2 k=2 kernel=3 pad=2", "pad: along w it crops all 4"),
        ("group_norm shape=2,6,3 groups=4", "groups: 4 must divide the 6 channels"),
        ("batch_norm shape=7", "shape: Value should have at least 2 items"),
        ("arithmetic kind=add shape=3 y_shape=4", "the shapes [3] and [4] do not broadcast"),
        ("arithmetic kind=add shape=3 alpha=0.5 dtype=int32", "0.5 is no int32"),
        ("activation kind=relu shape=3 alpha=2", "alpha: relu has none"),
        ("reduce kind=sum shape=3,4 axes=1,-1", "repeat"),
        ("pool kind=max shape=1,2,3 kernel=2,2", "kernel: give one number or 1"),
        ("pad shape=3 pad=1 value=300 dtype=uint8", "value: 300.0 is no uint8"),
        ("slice shape=5 starts=3 ends=3", "out would be empty"),
        ("concat shapes=[[2,3],[3,3]] axis=1", "differ in type, or in shape"),
        ("linear_res m=2 k=3 n=4 transposed=x,y", "transposed.1: Input should be 'x', 'weight'"),
        ("anchors h=9 w=9 strides=4", "sizes: grid anchors need it"),
        ("anchors kind=prior h=9 w=9 strides=4 sizes=3", "sizes: prior anchors have none"),
        ("anchors kind=prior h=9 w=9 strides=4,8 scales=0.1,0.2", "scales: give 3 for 2 maps"),
        ("anchors h=9 w=9 strides=4,8 sizes=[[3]]", "sizes: give one list, or 2, not 1"),
        ("anchors h=9 w=9 strides=4 sizes=3 ratios=0.5,-1", "ratios"),
        ("anchors kind=density h=9 w=9 strides=4 sizes=3,4 densities=2", "densities: give one"),
        ("anchors kind=density h=9 w=9 strides=4 sizes=3 densities=999", "densities: a cell is"),
        ("box_coder boxes=3 weights=1,2", "weights: "),
        ("combined_nms boxes=3 classes=2 iou_threshold=1.5", "iou_threshold: Input should be"),
        ("yolo_head kind=v3 h=9 w=9 classes=2 anchors=3,4", "anchors: give as many widths"),
        ("anchor_head kind=ssd h=9 w=9 anchors=3,4 classes=2", "anchors: SSD takes one number"),
        ("region_head kind=mask_rcnn h=9 w=9 regions=3 classes=1", "classes: it needs one"),
        ("proposals h=9 w=9 anchors=3 candidates=0", "candidates: Input should be greater"),
        ("roi_pool kind=position_sensitive c=5 h=3 w=3 regions=1 size=2", "c: the 4 bins must"),
        ("pyramid_roi c=1 h=9 w=9 strides=8,4 regions=1 size=2", "strides: each must exceed"),
        ("letterbox h=3 w=3 size=4 fill=256", "fill: 256.0 is no uint8"),
        ("yuv_resize h=4 w=4 size=3,2", "size: a frame's sides must be even"),
        ("super_resolution kind=basic c=1 h=3 w=3 factor=3", "factor: the basic block has none"),
        ("deform_conv2d n=1 c=4 h=3 w=3 k=2 kernel=1 offset_groups=3", "offset_groups: 3 must"),
        ("sparse_dense m=1 k=4 n=4 stored=17", "stored: the matrix has room for only 16"),
        ("sparse_dense kind=bsr m=1 k=4 n=4 stored=1 block=3,1", "block: 3,1 must divide n=4"),
        ("sparse_dense m=1 k=4 n=4 stored=1 block=2", "block: give it for bsr"),
        ("sort shape=3,4 axis=2", "axis 2 is out of range"),
        ("bitserial_dense m=1 k=2 n=3 x_bits=3", "x_bits: Input should be less"),
        ("transpose shape=2,3 perm=0,0", "is no order of 2 axes"),
    ],
)
def test_bad_fields_name_their_cause(words, message):
    with pytest.raises(tuner.InputError) as error:
        operator_tasks(parse_workload(words.split()))
    assert message in str(error.value)
