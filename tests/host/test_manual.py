import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()


def test_the_memory_models_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/memory.md").read_text(), re.S)
    names = {}
    exec(example, names)
    assert names["tensor"].peek((0, 0, 0, 0)) == pytest.approx(1, abs=0.01)
