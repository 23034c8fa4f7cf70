"""Watch several cameras with one model, and say when what each one sees has changed.

    python examples/watch_cameras.py MODEL /dev/video0 rtsp://HOST/PATH clip.mp4

The frames of all cameras share the model's batches, and are read where their decoders put them.
A camera that is lost is waited for, while the others go on. examples/resnet18.py builds a MODEL.
"""

import argparse
import sys

import neatctl as neat


def open_camera(name: str) -> neat.Source:
    if "://" in name:
        return neat.GstSource(name, reconnect=3600)
    return neat.CameraInput(name) if name.startswith("/dev/") else neat.VideoFile(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("cameras", nargs="+")
    parser.add_argument("--max-fps", type=float, default=10, help="for each live camera")
    args = parser.parse_args()

    # Numbered, since a URL may have a password in it.
    cameras = {f"camera{n}": open_camera(name) for n, name in enumerate(args.cameras)}
    pipe = neat.Pipeline(
        neat.Merge(max_fps=args.max_fps, **cameras),
        neat.Preprocess(),
        neat.Model(args.model, batch=len(cameras), max_wait=0.02),
        neat.Postprocess(top=1),
    )
    latest: dict[str | None, str] = {}
    with pipe, neat.ConversionTraceCollector(max_records=0) as trace:
        try:
            for sample in pipe:
                for best in sample.top or ():
                    if latest.get(sample.stream) != best.label:
                        latest[sample.stream] = best.label
                        print(
                            sample.stream, sample.index, f"{best.score:.3f}", best.label, flush=True
                        )
        except KeyboardInterrupt:
            pass
        for name, figures in pipe.stats()["streams"].items():
            print(name, figures, file=sys.stderr)
        print(f"{trace.bytes_copied} bytes copied", file=sys.stderr)


if __name__ == "__main__":
    main()
