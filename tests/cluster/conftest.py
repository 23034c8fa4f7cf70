import multiprocessing
import os
import tempfile
from dataclasses import dataclass
from typing import Any

import pytest
from cluster import nodes
from support.fixtures import clip, colours  # noqa: F401


@dataclass
class Cluster:
    address: str
    env: dict
    driver: Any

    def call(self, scenario, *arguments):
        return self.driver.apply_async(scenario, (self.address, *arguments)).get(200)


@pytest.fixture(scope="module")
def cluster():
    """Ray lives in a process of its own, so its threads and signal handlers meet no other test."""
    # Not under tmp_path, which is too long for the names of Ray's sockets.
    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as folder,
        multiprocessing.get_context("spawn").Pool(1) as driver,
    ):
        variables = nodes.environment(folder)
        try:
            address = driver.apply_async(nodes.start, (variables,)).get(200)
            yield Cluster(address, os.environ | variables, driver)
        finally:
            # If this fails, the pool ends the driver, and Ray's reaper the nodes that it started.
            driver.apply_async(nodes.stop).get(60)
