"""How `neatctl run --ray` builds a pipeline on a worker, whose current folder is another."""

import pytest

from neatctl.cli import cluster


@pytest.mark.parametrize(
    ("delegate", "is_local"), [("lib.so", True), ("./lib.so", True), ("libsystem.so", False)]
)
def test_a_delegate_is_found_from_the_users_folder(tmp_path, monkeypatch, delegate, is_local):
    library = tmp_path / "lib.so"
    library.touch()
    monkeypatch.chdir(tmp_path)
    recipe = cluster._Recipe({"model": "m.tflite", "labels": None, "delegate": delegate}, None)
    monkeypatch.chdir("/")

    def build(options):
        raise LookupError(options["delegate"])

    monkeypatch.setattr(cluster, "build", build)
    with pytest.raises(LookupError) as given:
        recipe.build("clip.mp4")
    assert given.value.args == (str(library) if is_local else delegate,)
