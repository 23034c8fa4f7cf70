"""Print the bytes of memory that one frame touches, as the kernel counts them.

Usage: traffic.py VIDEO MODEL [transfer | hidden], the last to add a copy.
"""

import ctypes
import re
import resource
import statistics
import sys
import threading
from pathlib import Path

import neatctl as neat

PR_SET_THP_DISABLE = 41
video, model, *extra = sys.argv[1:]
turn = threading.Semaphore(0)


class OneAtATime(neat.VideoFile):
    def samples(self):
        for sample in super().samples():
            yield sample
            turn.acquire()


class Tap(neat.Stage):
    def contract(self, context):
        return neat.MemoryContract(in_place="transfer" in extra, reads="frame")

    def process(self, sample, outputs):
        if "hidden" in extra:
            sample.tensors[0].map().array.copy()


def main():
    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
    stages = neat.Preprocess(preset="yolo"), Tap(), neat.Model(model), neat.Postprocess()
    frames, faults = [], 0
    for _ in neat.Pipeline(OneAtATime(video, threads=1), *stages):
        # Referenced bits show the memory that stays; faults, the memory that came and went.
        rollup = Path("/proc/self/smaps_rollup").read_text()
        Path("/proc/self/clear_refs").write_text("1")
        before, faults = faults, resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        referenced = int(re.search(r"Referenced: +(\d+)", rollup)[1]) * 1024
        frames.append(referenced + (faults - before) * resource.getpagesize())
        turn.release()
    print(statistics.median(frames[8:]))


main()
