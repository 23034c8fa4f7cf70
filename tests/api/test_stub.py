import ast
from pathlib import Path

import neatctl as neat


def test_type_checkers_see_the_names_that_load():
    stub = ast.parse(Path(neat.__file__).with_suffix(".pyi").read_text())
    typed = {alias.name: node.module for node in stub.body for alias in node.names}
    assert typed == {name: getattr(neat, name).__module__ for name in neat.__all__}
