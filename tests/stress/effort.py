"""How hard the stress tests work, and from which seed. `make stress` sets both."""

import os

import hypothesis

FULL = os.environ.get("NEAT_STRESS") == "full"
SEED = int(os.environ.get("NEAT_STRESS_SEED", "1"))
IN_GUEST = os.environ.get("NEAT_LAB") == "1"


def amount(short, full, *, guest=None):
    """Choose by the kind of run. `guest` is the same pair for emulation, which is slower."""
    return (guest if guest and IN_GUEST else (short, full))[FULL]


def examples(count):
    """Make a property test follow the seed."""
    return lambda test: hypothesis.seed(SEED)(hypothesis.settings(max_examples=count)(test))
