"""`examples/web` in Chromium, with the headers that allow threads and without them."""

import re
import runpy
import sys

import cv2
import numpy as np
from browser import chromium
from playwright.sync_api import expect
from servers import Process

from tests.support.models import onnx_runtime
from tests.support.processes import ROOT

SERVE = ROOT / "examples/web/serve.py"
EDGES = """() => {
  const canvas = document.querySelector("#edges");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return [...data.filter((_, at) => at % 4 == 3)];
}"""


def test_the_page_finds_the_edges_that_onnx_runtime_finds(needs, tmp_path):
    needs("chromium")
    picture = np.random.default_rng(0).integers(0, 256, (1, 91, 133, 4), np.uint8)
    picture[..., 3] = 255
    cv2.imwrite("picture.png", picture[0, ..., 2::-1])
    detector = runpy.run_path(SERVE)["edge_detector"]()
    wanted = onnx_runtime(detector, {"picture": picture})["edges"].ravel()
    with chromium() as browser:
        for flags, most in (([], 2), (["--one-thread"], 1)):
            server = Process([sys.executable, SERVE, "--port", 0, *flags], tmp_path / f"{most}.log")
            try:
                server.wait_for(lambda server=server: "open http" in server.log.read_text())
                page = browser.new_page()
                page.goto(re.search(r"http://\S+", server.log.read_text())[0])
                threads = min(most, page.evaluate("navigator.hardwareConcurrency"))
                status = expect(page.get_by_role("status"))
                status.to_contain_text(re.compile(f"^640.*threads: {threads}$"), timeout=120_000)
                page.set_input_files("input", "picture.png")
                status.to_contain_text(re.compile("^133.91 pixels"), timeout=120_000)
                assert np.abs(page.evaluate(EDGES) - wanted.astype(int)).max() <= 1
            finally:
                server.kill()
