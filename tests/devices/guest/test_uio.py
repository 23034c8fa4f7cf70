"""A device that Python drives by itself, through uio_pci_generic."""

import json
import os
import re

import pytest
from lab import modules
from lab.data import read, write
from support.processes import Child

import neatctl as neat

PAGE = os.sysconf("SC_PAGESIZE")


def test_the_example(fpga, example, capsys):
    example["main"]("fpga")
    assert re.fullmatch(r"fpga moved 0x\w+ to 0x\w+; the sum is 32640\n", capsys.readouterr().out)


def test_a_range_is_handed_over_while_the_cpu_reads_behind_it(name, fpga):
    with neat.Segment.create(name, "1MiB", engines=["fpga"]) as segment:
        source, ring = segment.alloc(100), segment.alloc(4 * PAGE)
        data = write(source, os.urandom(100))
        with (
            source.use("fpga", neat.MapMode.READ) as start,
            ring.use("fpga", neat.MapMode.WRITE, PAGE + 8, 2 * PAGE) as end,
        ):
            assert end == ring.paddr + PAGE + 8 < 1 << 28
            fpga.copy(end, start, 100)
            with ring.map(neat.MapMode.READ, PAGE + 8, 100, wait=False) as behind:
                assert behind.array.tobytes() == data


def test_a_killed_drivers_buffer_is_kept_from_reuse_until_a_reset(name, fpga, neatctl):
    with neat.Segment.create(name, 2 * PAGE, engines=["fpga"]) as segment:
        source = segment.alloc(PAGE)
        write(source, b"late" * 16)

        def driver():
            with neat.Segment.open(name).alloc(PAGE).use("fpga", neat.MapMode.WRITE) as paddr:
                yield paddr

        with Child(driver) as child:
            paddr = child.step()
        with pytest.raises(neat.SegmentFullError):
            segment.alloc(PAGE)
        # The device does not know that its driver is dead. This must not fault.
        with source.use("fpga", neat.MapMode.READ) as start:
            fpga.copy(paddr, start, 64)

        assert "neatctl engines reset fpga" in neatctl("engines", "list").stderr
        neatctl("engines", "reset", "fpga")
        listed = json.loads(neatctl("engines", "list", "--json").stdout)
        assert [each["quarantined"] for each in listed if each["name"] == "fpga"] == [0]
        again = segment.alloc(PAGE)
        assert (again.paddr, read(again)) == (paddr, bytes(PAGE))
        source.release(), again.release()
    with modules.unloaded():
        assert not os.path.exists("/dev/neat")


def test_after_an_unbind_the_device_faults_and_the_buffer_lives(name, fpga, uio_edu, kernel_log):
    with neat.Segment.create(name, "1MiB", engines=["fpga"]) as segment:
        buffer = segment.alloc(64)
        data, paddr = write(buffer, os.urandom(64)), buffer.paddr
        neat.unbind_engine("fpga")
        with kernel_log.iommu_fault(uio_edu, "Write"):
            fpga.start(paddr, 0x40000, 64, 3)
            fpga.halt()
        assert (buffer.paddr, read(buffer)) == (None, data)
