"""Index a folder of pictures by their embeddings, and find those that look like a given one.

    python examples/index_folder.py MODEL.onnx INDEX.npz --add photos/
    python examples/index_folder.py MODEL.onnx INDEX.npz --like query.jpg

The model is any that gives an embedding, such as DINOv2 with its preprocessor_config.json.
"""

import argparse
import os
import sys
from typing import Any

import numpy as np

import neatctl as neat


def embed(pictures: str, model: str) -> dict[str, Any]:
    """A vector of length 1 for each picture, by its path."""
    source = neat.Images(pictures, on_error=lambda _, error: print(error, file=sys.stderr))
    stages = neat.Preprocess(), neat.Model(model), neat.Postprocess(task="embed")
    vectors = {}
    for sample in neat.Pipeline(source, *stages):
        assert sample.embedding is not None
        vectors[sample.meta["path"]] = sample.embedding / np.linalg.norm(sample.embedding)
    return vectors


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model")
parser.add_argument("index")
parser.add_argument("--add", metavar="PICTURES", help="a folder or a glob")
parser.add_argument("--like", metavar="PICTURE", help="print the five nearest to this one")
arguments = parser.parse_args()

index = {}
if os.path.exists(arguments.index) or not arguments.add:
    with np.load(arguments.index) as saved:
        index = dict(zip(saved["paths"].tolist(), saved["vectors"], strict=True))
if arguments.add:
    index |= embed(arguments.add, arguments.model)
    with open(partial := f"{arguments.index}.partial", "wb") as file:
        np.savez(file, paths=list(index), vectors=np.stack(list(index.values())))
    os.replace(partial, arguments.index)
    print(f"{len(index)} pictures in {arguments.index}", file=sys.stderr)
if arguments.like:
    for query in embed(arguments.like, arguments.model).values():
        ranked = sorted(((float(vector @ query), path) for path, vector in index.items()))
        for cosine, path in ranked[:-6:-1]:
            print(f"{cosine:.3f}\t{path}")
