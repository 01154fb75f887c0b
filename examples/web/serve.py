"""Compiles an edge detector for the browser, and serves a page that runs it on any picture."""

import argparse
import shutil
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx

import tuner

EDGES = """
<ir_version: 10, opset_import: ["" : 18]>
edges (uint8[1, height, width, 4] picture) => (uint8[1, 1, height, width] edges)
<float black = {0}, float white = {255}, int64[1] channels = {1}> {
    pixels = Cast<to=1>(picture)
    planes = Transpose<perm=[0, 3, 1, 2]>(pixels)
    grey = Conv<pads=[2, 2, 2, 2]>(planes, blur)
    slopes = Conv<pads=[1, 1, 1, 1]>(grey, sobel)
    steepness = ReduceL2(slopes, channels)
    clipped = Clip(steepness, black, white)
    edges = Cast<to=2>(clipped)
}"""


def edge_detector() -> onnx.ModelProto:
    bell, sobel = np.array([1, 4, 6, 4, 1]) / 16, np.outer([1, 2, 1], [-1, 0, 1])
    weights = {
        "blur": np.einsum("c,y,x->cyx", [0.3, 0.59, 0.11, 0], bell, bell)[None],
        "sobel": np.stack([sobel, sobel.T])[:, None],
    }
    model = onnx.parser.parse_model(EDGES)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f4"), name))
    return model


class Isolating(SimpleHTTPRequestHandler):
    """A page may share memory with threads only if it comes with these two headers."""

    def end_headers(self) -> None:
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8001)
    parser.add_argument("--folder", type=Path, default=Path("build/web"))
    parser.add_argument("--one-thread", action="store_true", help="leave out the headers")
    options = parser.parse_args()

    module = tuner.compile(edge_detector(), target="wasm", threads=2, name="edges")
    module.save(options.folder / "edges")
    for name in ("index.html", "page.mjs"):
        shutil.copy(Path(__file__).with_name(name), options.folder)

    handler = SimpleHTTPRequestHandler if options.one_thread else Isolating
    address = "127.0.0.1", options.port
    with ThreadingHTTPServer(address, partial(handler, directory=options.folder)) as server:
        print(f"open http://127.0.0.1:{server.server_port}/", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
