import contextlib
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

import neatctl as neat
from neatctl.cli import neatctl as command


@pytest.fixture(scope="session")
def example():
    """The names that examples/uio_dma.py defines."""
    return runpy.run_path(str(Path(__file__).parents[3] / "examples/uio_dma.py"))


@pytest.fixture
def fpga(uio_edu, example):
    """The example's driver for the UIO device, which is bound as the engine "fpga"."""
    neat.bind_engine("fpga", uio_edu, dma_bits=28)
    yield example["Edu"](uio_edu)
    with contextlib.suppress(neat.NotFoundError):
        neat.unbind_engine("fpga")


@pytest.fixture
def neatctl():
    """Run the command in this process, since a new one takes seconds to start."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
