"""The self-test's outcomes as JUnit XML, which CI servers and board farms read."""

import os
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from xml.etree import ElementTree

from neatctl._text import printable
from neatctl.diagnosis.selftest import Outcome
from neatctl.diagnosis.timing import Timing


def render(
    outcomes: Sequence[Outcome], timings: Sequence[Timing], backend: str | None, started: datetime
) -> str:
    """Return the XML document. It is pure ASCII, so that no serial console corrupts it."""
    results = Counter([each.result for each in outcomes] + [each.result for each in timings])
    system = os.uname()
    root = ElementTree.Element("testsuites")
    suite = _add(
        root,
        "testsuite",
        name="neatctl selftest",
        tests=results.total(),
        failures=results["failed"],
        errors=0,
        skipped=results["skipped"],
        time=f"{sum(outcome.seconds for outcome in outcomes):.3f}",
        timestamp=started.isoformat(timespec="seconds"),
        hostname=system.nodename,
    )
    _add_properties(suite, {"backend": backend, "kernel": system.release, "arch": system.machine})
    for outcome in outcomes:
        kind = "segments" if outcome.segment else "engines" if outcome.engines else "memory"
        time = f"{outcome.seconds:.3f}"
        case = _add(suite, "testcase", classname=f"neat.{kind}", name=outcome.name, time=time)
        _add_properties(case, outcome.cost._asdict())
        _add_result(case, outcome.result, outcome.detail)
    for timing in timings:
        name = f"{timing.name}: {timing.job}" if timing.job else timing.name
        case = _add(suite, "testcase", classname="neat.timings", name=name)
        _add_properties(case, {"ms": timing.ms, "limit_ms": timing.limit_ms})
        _add_result(case, timing.result, timing.detail)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root).decode()}\n'


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    # XML can't hold a control character, even as a reference.
    texts = {name: printable(value) for name, value in attributes.items()}
    return ElementTree.SubElement(parent, tag, texts)


def _add_result(case: ElementTree.Element, result: str, detail: str) -> None:
    if result == "ok":
        _add(case, "system-out").text = printable(detail)
    else:
        tag = "failure" if result == "failed" else "skipped"
        _add(case, tag, message=detail).text = printable(detail)


def _add_properties(parent: ElementTree.Element, values: dict[str, object]) -> None:
    if known := {name: value for name, value in values.items() if value is not None}:
        properties = _add(parent, "properties")
        for name, value in known.items():
            _add(properties, "property", name=name, value=value)
