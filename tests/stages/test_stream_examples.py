"""The example applications for many streams and for requests, with the demo model."""

import concurrent.futures
import http.client
import io
import itertools
import json
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image
from stages.test_demo import COCKATOO, build
from support import media

import neatctl as neat

EXAMPLES = media.ROOT / "examples"


@pytest.fixture(scope="module")
def demo():
    return build()


@pytest.fixture(scope="module")
def by_hand(demo):
    """The best class of a frame, and its score: one frame at a time through a plain session."""
    import onnxruntime

    session, wanted = onnxruntime.InferenceSession(demo), neat.Model(demo).wants()
    names = json.loads(session.get_modelmeta().custom_metadata_map["names"])

    def classify(frame):
        x = np.empty((1, 3, 224, 224), np.float32)
        neat.preprocess(frame, x, mean=wanted.mean, std=wanted.std, antialias=True)
        x = np.clip(np.rint(x / wanted.quant.scale) + wanted.quant.zero_point, -128, 127)
        tiles = np.int8(x).reshape(1, 3, 7, 32, 7, 32).transpose(0, 2, 4, 1, 3, 5)
        odds = np.exp(session.run(None, {"image": np.ascontiguousarray(tiles)})[0][0])
        return names[odds.argmax()], pytest.approx(odds.max() / odds.sum(), abs=0.02)

    return classify


@pytest.fixture(scope="module")
def pictures():
    """The bird and the room around it, in three shapes."""
    with av.open(media.COCKATOO) as container:
        frames = itertools.islice(container.decode(video=0), 0, 120, 40)
        small = [frame.to_ndarray(width=640, height=360, format="rgb24") for frame in frames]
    crops = np.s_[:, :], np.s_[:, 140:500], np.s_[:120, :200]
    return [[np.ascontiguousarray(each[crop]) for each in small] for crop in crops]


def test_watch_cameras(demo, by_hand, pictures, tmp_path):
    clips = [media.video(tmp_path / f"{n}.mp4", each) for n, each in enumerate(pictures)]
    command = sys.executable, EXAMPLES / "watch_cameras.py", demo, *clips
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr.splitlines()[-1] == "0 bytes copied"
    lines = [line.split(maxsplit=3) for line in done.stdout.splitlines()]
    for number, clip in enumerate(clips):
        answers = [by_hand(sample.frame) for sample in neat.Pipeline(neat.VideoFile(clip))]
        changes = [
            (index, *answer)
            for index, answer in enumerate(answers)
            if not index or answer[0] != answers[index - 1][0]
        ]
        said = [(int(i), name, float(p)) for who, i, p, name in lines if who == f"camera{number}"]
        assert said == changes


def test_answer_requests(demo, by_hand, pictures):
    def post(body):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        connection.request("POST", "/", body)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    def png(array):
        Image.fromarray(array).save(file := io.BytesIO(), "png", compress_level=0)
        return file.getvalue()

    arrays = [array for each in pictures for array in each]
    command = sys.executable, EXAMPLES / "answer_requests.py", demo, "--port=0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            with concurrent.futures.ThreadPoolExecutor(4) as clients:
                bad, *replies = clients.map(post, [b"no picture", *map(png, arrays)])
        finally:
            server.terminate()
    assert bad[0] == 400
    # The example's policy is STRICT, so a copy would have been an error.
    best = [reply["top"][0] for _, reply in replies]
    expected = [by_hand(neat.Tensor.borrow(array, "RGB")) for array in arrays]
    assert [(each["label"], each["score"]) for each in best] == expected
    assert COCKATOO in [each["index"] for each in best]
