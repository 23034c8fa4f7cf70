"""Run the suite on every kernel and board, one guest at a time, and print a table."""

import argparse
import collections
import re
import shlex
import subprocess
from dataclasses import dataclass

from . import targets, userland
from .host import LAB, ROOT, LabError, say

LOGS = ROOT / "build/matrix"
TIMEOUT_S = 7200

SUITE = "tests/kmod tests/devices tests/heaps tests/memory tests/ipc tests/admin/test_apply.py"
#: See rounds() in tests/support/processes.py.
BRIEF = "NEAT_TEST_BRIEF=1"
REGIONS = "--overlay tests/lab/boards/regions.dtso"
#: The last overlay has faulty nodes, of which the module complains as it loads. Its dma-ranges
#: also lower the limit for CMA, below which the regions leave little room.
DEVICE_TREE = (
    f"--overlay kmod/dts/example.dtso {REGIONS} --overlay tests/lab/boards/oddities.dtso "
    "--append cma=64M@0-2G --allow '^neat: (ignoring|can.t use) '"
)
NO_IOMMU = "--no-iommu --memory 5G"
SELFTEST = "build/lab/armhf/selftest mla auto cma reserved:cached reserved:no-map"
ARMHF = (f"{SELFTEST} reserved:high -reserved:high",)
HIGH = f"{REGIONS} --overlay tests/lab/boards/high.dtso"


def pytest(paths: str, *settings: str) -> str:
    options = "-q -rfEs --tb=short --durations=8 --timeout=1200"
    return " ".join([*settings, "pytest", options, paths])


def on(*backings: str) -> tuple[str, ...]:
    # The segments of a segments.toml have the backing that it names.
    paths = "tests/memory tests/ipc"
    return tuple(pytest(paths, f"NEAT_TEST_BACKING={name}", BRIEF) for name in backings)


@dataclass(frozen=True)
class Row:
    name: str
    arch: str
    kernel: str
    subject: str
    commands: tuple[str, ...]
    flags: str = ""
    in_lab: bool = True  #: if not, the commands run on the host, and start any guest themselves


HEAPS = ("dmabuf:system", "dmabuf:cma", "dmabuf:udmabuf")
WITH_TREE = " ".join(
    f"tests/boards/guest/test_{n}.py" for n in ("arm_caches", "devicetree", "reserved")
)
BOARD = (pytest(WITH_TREE), SELFTEST)
BARE = (pytest("tests/boards/guest/test_no_iommu.py tests/diagnosis/guest/test_no_iommu.py"),)
CHECKERS = (pytest("tests/boards/guest/test_sanitizers.py"),)
DEVICES = (pytest("tests/devices/guest/test_dma.py tests/devices/guest/test_uio.py"),)
PACKAGES = (pytest("-s tests/install/on_debian.py"),)
CROSS = (pytest("tests/install/for_arm64.py"),)
VULKAN = ("tests/lab/vulkan -q --tb=short --timeout=1200 tests/engines/guest/test_vulkan.py",)
MEDIA = (
    "tools/need gstreamer1.0-plugins-good gstreamer1.0-plugins-bad gstreamer1.0-tools",
    "tests/lab/run --timeout 900 --allow 'vblank timer overrun' -- "
    + pytest("tests/streams/guest"),
)
NEON = pytest("tests/imaging/test_python.py")

ROWS = (
    Row("6.12", "x86_64", "6.12", "the suite", (pytest(SUITE),)),
    Row("no-iommu", "x86_64", "6.12", "no IOMMU", BARE, NO_IOMMU),
    Row("heaps", "x86_64", "6.12", "cma and three dmabuf: heaps", on("cma", *HEAPS)),
    Row(
        "heaps-host",
        "x86_64",
        "6.12",
        "three dmabuf: heaps, no module",
        (pytest("tests/heaps/guest"), *on(*HEAPS)),
        "--no-module",
    ),
    Row("5.10", "x86_64", "5.10", "the suite", (pytest(SUITE, BRIEF),)),
    Row("ion", "x86_64", "5.10", "ion:system", on("ion:system")),
    Row(
        "ion-host",
        "x86_64",
        "5.10",
        "ion:system, no module",
        (pytest("tests/heaps/guest"), *on("ion:system")),
        "--no-module",
    ),
    Row("stock", "x86_64", "6.1-stock", "device engines", DEVICES),
    Row("debug", "x86_64", "7.x-debug", "the suite, under the sanitizers", (pytest(SUITE, BRIEF),)),
    Row("checkers", "x86_64", "7.x-debug", "the sanitizers catch mistakes", CHECKERS),
    Row("arm64", "arm64", "6.1-stock", "the suite, NEON", (pytest(SUITE), NEON)),
    Row("tree", "arm64", "6.1-stock", "device tree, 32-bit process", BOARD, DEVICE_TREE),
    Row(
        "reserved",
        "arm64",
        "6.12-stock-16k",
        "reserved, with and without no-map",
        on("reserved:cached", "reserved:no-map"),
        REGIONS,
    ),
    Row("16k", "arm64", "6.12-stock-16k", "the suite", (pytest(SUITE, BRIEF),)),
    Row("16k-tree", "arm64", "6.12-stock-16k", "device tree, 32-bit process", BOARD, DEVICE_TREE),
    Row("16k-no-iommu", "arm64", "6.12-stock-16k", "no IOMMU", BARE, NO_IOMMU),
    Row("armhf", "armhf", "6.1-stock", "the C self-test, no IOMMU", ARMHF, HIGH),
    Row("armhf-5.10", "armhf", "5.10-stock", "the C self-test, no IOMMU", ARMHF, HIGH),
    Row(
        "packages", "x86_64", "6.1-stock", "the install page, under systemd", PACKAGES, in_lab=False
    ),
    Row("vulkan", "x86_64", "6.12", "lavapipe on DMA-BUFs", VULKAN, in_lab=False),
    Row("media", "x86_64", "6.12", "vivid, vicodec and vkms", MEDIA, in_lab=False),
    Row("cross-install", "arm64", "6.1-stock", "make install, not booted", CROSS, in_lab=False),
)


def outcome(status: int, log: str) -> tuple[bool, str]:
    """Whether a row passed, and the sum of what pytest and the self-test counted."""
    counts = collections.Counter({"passed": len(re.findall(r"^passed: ", log, re.MULTILINE))})
    for summary in re.findall(r"^(\d+ \w+.*) in [\d.]+s", log, re.MULTILINE):
        for number, kind in re.findall(r"(\d+) (passed|failed|error|skipped)", summary):
            counts[kind] += int(number)
    text = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    passed = status == 0 and counts["passed"] > 0
    return passed, text if passed else f"FAILED (status {status}) {text}".strip()


def run(row: Row) -> tuple[bool, list[str]]:
    if any(SELFTEST in command for command in row.commands):
        userland.cross_build(targets.VIRT32)
    steps = "".join(f"{command} || status=1; " for command in row.commands)
    # A kernel lacks what some tests need, so here a skip is counted, and no failure.
    script = f"unset CI; status=0; {steps}exit $status"
    machine = f"--arch={row.arch}", f"--kernel={row.kernel}", f"--timeout={TIMEOUT_S}"
    path = LOGS / f"{row.name}.log"
    say(f"running {row.name}; see {path.relative_to(ROOT)}")
    with open(path, "w") as log:
        if row.in_lab:
            lab = [LAB / "run", *machine, *shlex.split(row.flags), "--"]
            command = [*lab, "sh", "-c", f"echo kernel $(uname -r); {script}"]
        else:
            command = ["sh", "-c", f'PATH="$PWD/.venv/bin:$PATH"; {script}']
        status = subprocess.call(command, cwd=ROOT, stdout=log, stderr=log)
    text = path.read_text(errors="replace")
    release = re.search(r"^kernel (\S+)", text, re.MULTILINE)
    passed, result = outcome(status, text)
    return passed, [row.name, release[1] if release else row.kernel, row.arch, row.subject, result]


def table(lines: list[list[str]]) -> str:
    head = ["Row", "Kernel", "Architecture", "Tests", "Result"]
    widths = [max(map(len, column)) for column in zip(head, *lines, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths))} |" for line in (head, rule, *lines)
    )


def main() -> int:
    rows = {row.name: row for row in ROWS}
    parser = argparse.ArgumentParser(prog="tests/lab/matrix", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {' '.join(rows)}")
    names = parser.parse_args().rows or list(rows)
    if unknown := [name for name in names if name not in rows]:
        parser.error(f"there is no row {unknown[0]!r}; there are: {' '.join(rows)}")
    LOGS.mkdir(parents=True, exist_ok=True)
    try:
        results = [run(rows[name]) for name in names]
    except LabError as error:
        say(str(error))
        return 1
    print(table([line for _, line in results]))
    return 0 if all(passed for passed, _ in results) else 1
