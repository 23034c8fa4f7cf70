"""What docs/limits.md says of the module, beyond test_accounting.py and test_arguments.py."""

import errno

import pytest
from kmod.guest import foreign
from kmod.guest.abi import PAGE, refused

import neatctl as neat


@pytest.mark.needs("dma-heaps")
def test_an_import_is_used_by_at_most_8_engines(kernel_log, new_link, keep, cleanup):
    engines = [f"logic{number}" for number in range(9)]
    for engine in engines:
        neat.bind_engine(engine, dma_bits=64, coherent=True)
        cleanup.callback(neat.unbind_engine, engine)
    link = new_link()
    buffer = link.buffer_import(fd=keep(foreign.heap_buffer(PAGE)))
    with kernel_log.allow(foreign.HEAP_OVERLAP):
        for engine in engines[:8]:
            link.buffer_address(id=buffer.id, engine=engine)
        with refused(errno.EMLINK):
            link.buffer_address(id=buffer.id, engine=engines[8])


@pytest.mark.needs("dma-heaps")
def test_more_imports_may_map_a_buffer_than_dma_debugging_counts(kernel_log, new_link, keep):
    fd = keep(foreign.heap_buffer(PAGE))
    with kernel_log.allow(foreign.HEAP_OVERLAP):
        for link in [new_link() for _ in range(10)]:
            assert link.buffer_address(id=link.buffer_import(fd=fd).id, engine="cache0").paddr
