"""Answer requests: classify each picture that is posted, with one model for all clients.

    python examples/answer_requests.py MODEL
    curl --data-binary @photo.jpg http://127.0.0.1:8000

Requests that come together share a batch. examples/resnet18.py builds a MODEL. The standard
library's server keeps this short; behind a production server, the `submit` line is the same.
"""

import argparse
import contextlib
import io
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image, ImageOps

import neatctl as neat

BODY_MAX = 32 << 20


def make_server(pipe: neat.Pipeline, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                if not 0 < (length := int(self.headers.get("Content-Length", 0))) <= BODY_MAX:
                    raise ValueError(f"post a picture of at most {BODY_MAX} bytes")
                picture = ImageOps.exif_transpose(Image.open(io.BytesIO(self.rfile.read(length))))
                future = pipe.submit(np.asarray(picture.convert("RGB")), "RGB", timeout=10)
                status, answer = 200, future.result().answers()
            except neat.NeatTimeoutError as error:
                status, answer = 503, {"error": str(error)}
            except (OSError, ValueError, Image.DecompressionBombError, neat.NeatError) as error:
                status, answer = 400, {"error": str(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    args = parser.parse_args()

    stages = neat.Preprocess(), neat.Model(args.model, batch=8), neat.Postprocess()
    pipe = neat.Pipeline(neat.Input(), *stages, policy=neat.ConversionPolicy.STRICT)
    with pipe, make_server(pipe, args.port) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
