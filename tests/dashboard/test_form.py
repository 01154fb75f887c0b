"""The form for a new job, typed into as people type."""

import subprocess
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

from api.dashboard.typed import read_list, read_number, read_shapes
from tests.support.jobs import job_of
from tests.support.models import network
from tests.support.pages import TOKEN, assert_refused_at, compile_as_told, field, sign_in, start
from tuner.base.errors import InputError
from tuner.schema.words import parse_duration


@pytest.mark.parametrize(
    "text",
    [
        "a=8x128\nx=3",
        "a = 8, 128\r\n\r\nx = 3\r\n",
        "a=8 x 128 x=3",
        "a=8\N{MULTIPLICATION SIGN}128, x=3;",
        "a=(8, 128); x=[3]",
    ],
)
def test_shapes_are_read_as_meant(text):
    assert read_shapes(text) == {"a": [8, 128], "x": [3]}


def test_numbers_and_durations_are_read_as_meant():
    assert [read_number("m", text) for text in ("1,000", " 1,234 ", "7")] == [1000, 1234, 7]
    assert [read_list("pad", text) for text in ("1, 234", "1 x 234", "[1, 234]")] == [[1, 234]] * 3
    typed = "2 minutes", "2min", "120", "1 Min 60 s", "120 seconds"
    assert {*map(parse_duration, typed)} == {120}
    for read, text in (
        (read_shapes, "a=8 128"),
        (parse_duration, "1 2 m"),
        (parse_duration, "2 mo"),
    ):
        with pytest.raises(InputError):
            read(text)
    with pytest.raises(InputError, match="commas"):
        read_list("shape", "8 128")


def test_the_form_reads_what_was_meant_and_survives_going_back(page, client):
    sign_in(page, client, "/jobs/new")
    page.get_by_label("Expression").check()
    expect(field(page, "time_s")).to_have_attribute("placeholder", "60s")
    source = "\n\nout[i] += x[i,j] * y[j"
    start(page, source=source, shapes="x=8 x 128 y=128", trials="1,000", device="away")
    expect(field(page, "time_s")).to_have_attribute("placeholder", "no limit")
    assert_refused_at(page, "source", "line 3")
    start(page, source=f"{source}]", time_s="2 minutes")
    expect(page.locator("h1")).to_contain_text("x=8x128 y=128")
    job = job_of(client, page.url.split("/")[-1])
    assert (job["trials"], job["time_s"]) == (1000, 120)
    page.go_back()
    expect(field(page, "source")).to_have_value(f"{source}]")
    expect(field(page, "time_s")).to_have_value("2 minutes")


def save_in_two_files():
    onnx.save(
        network(), "my net.onnx", save_as_external_data=True, location="net.data", size_threshold=0
    )


def test_a_named_model_in_two_files_gets_a_command_that_works(page, client, console):
    save_in_two_files()
    sign_in(page, client, "/jobs/new")
    page.get_by_label("ONNX model").check()
    field(page, "model").set_input_files("my net.onnx")
    start(page, trials=1, name="Monday's run")
    assert_refused_at(page, "model", "my net.onnx: the external data of .*net.data")
    assert "422" in console.pop()
    field(page, "model").set_input_files(["net.data", "my net.onnx"])
    start(page, input_shapes="nothing=1")
    assert_refused_at(page, "input_shapes", "nothing")
    assert "--" not in page.locator("#model-input_shapes").inner_text()

    name = network().graph.input[0].name
    start(page, input_shapes=f"{name} = 2, 3, 12, 12", tolerance="0.02")
    command = f"tuner tune 'my net.onnx' --input-shape={name}=2x3x12x12 --tolerance=0.02"
    assert_refused_at(page, "tolerance", f"{command} --sample=SAMPLES --trials=1 --server=http")
    page.get_by_text("Target, threads and priority").click()
    assert {"wasm", "npu", "cuda:sm_80"} <= {*page.locator("#targets option").all_text_contents()}
    start(page, tolerance="", target="cpu:x86-64")
    expect(page.locator("h1")).to_have_text("Monday's run done")
    assert "for cpu:x86-64:" in compile_as_told(page)


def test_curl_uploads_a_form(client, needs):
    def curl(*arguments):
        command = [
            "curl",
            "-sS",
            "--noproxy",
            "*",
            "-H",
            f"Authorization: Bearer {TOKEN}",
            *arguments,
        ]
        url = str(client.base_url.join("/v1/models"))
        return subprocess.run([*command, url], capture_output=True, text=True, check=True).stdout

    needs("curl")
    save_in_two_files()
    onnx.save(network(), "whole.onnx")
    assert curl("-F", "file=@whole.onnx") == curl("--data-binary", "@whole.onnx")
    assert '"id"' in curl("-F", "file=@my net.onnx", "-F", "file=@net.data")
    assert "curl -F" in curl("--data-binary", "@my net.onnx")
    assert "one .onnx file" in curl("-F", "a=@whole.onnx", "-F", "b=@my net.onnx")
    assert '"id"' in curl("-F", "file=@whole.onnx;filename=../../up.onnx")
    assert "plain name" in curl("-F", "file=@whole.onnx;filename=..")
    assert not list(Path().resolve().parent.rglob("up.onnx"))
