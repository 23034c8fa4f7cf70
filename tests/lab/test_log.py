"""Which kernel messages count as complaints."""

from lab.runner import log

FAULT = "DMAR: [DMA Write NO_PASID] Request device [00:10.0] fault addr 0x1000"


def complaints(*lines, **arguments):
    console = "".join(f"<{level}>[    1.500000] {text}\r\n" for level, text in lines)
    return log.complaints(log.parse_console(console), **arguments)


def warning(text):
    lines = "------------[ cut here ]------------", text, "Call Trace:", "---[ end trace 0 ]---"
    return [(4, line) for line in lines]


def test_only_warnings_and_worse_count():
    assert complaints((6, "news"), (5, "notice"), (4, "warning"), (0, "dire")) == [
        "warning",
        "dire",
    ]


def test_a_permission_covers_only_what_is_between_its_marks():
    marks = (0, log.ALLOW + "DMAR"), (3, FAULT), (3, "other"), (0, log.FORBID + "DMAR")
    assert complaints((3, FAULT + " early"), *marks, (3, FAULT + " late")) == [
        FAULT + " early",
        "other",
        FAULT + " late",
    ]


def test_an_allowed_warning_covers_its_own_backtrace_and_no_other():
    found = complaints(*warning("known"), *warning("new"), (3, FAULT), allowed=["known"])
    assert found == [text for _, text in warning("new")] + [FAULT]


def test_an_allowed_warning_hides_nothing_that_another_cpu_prints_meanwhile():
    known, new = warning("known"), warning("new")
    for cut in range(1, len(known)):
        assert FAULT in complaints(*known[:cut], (3, FAULT), *known[cut:], allowed=["known"])
        for head in range(1, len(new) + 1):
            mixed = *known[:cut], *new[:head], *known[cut:], *new[head:]
            assert complaints(*mixed, allowed=["known"])


def test_while_booting_only_splats_count():
    lines = (4, "odd firmware"), (3, "BUG: early"), (0, log.START), (4, "odd driver")
    assert complaints(*lines, booting=True) == ["BUG: early", "odd driver"]


def test_an_overlong_entry_is_excused_only_in_a_heaps_table():
    def report(function):
        *head, end = warning("mapping sg segment longer than device claims to support")
        return *head, (4, f" {function}+0x3c/0x5f"), end

    assert not complaints(*report("system_heap_map_dma_buf"))
    assert complaints(*report("neat_dma_map"))


def test_a_wrong_direction_is_excused_only_in_udmabufs_own_release():
    def report(device, function):
        *head, end = warning(f"DMA-API: {device}: driver frees DMA memory with different direction")
        origin = (4, "DMA-API: Mapped at:"), (4, " begin_cpu_udmabuf+0x29/0x51")
        return *head, (4, f" {function}+0x32/0x6e"), end, *origin, (4, "later")

    assert complaints(*report("misc udmabuf", "release_udmabuf")) == ["later"]
    assert "DMA-API: Mapped at:" in complaints(*report("misc udmabuf", "neat_unmap"))
    assert len(complaints(*report("edu 0000:00:10.0", "release_udmabuf"))) == 8


def test_only_vivid_may_oversleep():
    def found(thread):
        lines = "schedule_timeout: wrong timeout value ff", thread, " </TASK>", "neat: later"
        return log.complaints(log.Message(log.WARNING, line) for line in lines)

    assert found(" vivid_thread_vid_cap+0x2d9") == ["neat: later"]
    assert len(found(" neat_scrub+0x10")) == 4


def test_a_dma_report_is_one_whole_without_its_opening_line():
    _, *report = warning("WARNING: kernel/dma/debug.c:1234")
    lines = (4, "DMA-API: known"), *report, (3, FAULT)
    assert complaints(*lines, allowed=["known"]) == [FAULT]
    assert len(complaints(*lines)) == len(lines)
