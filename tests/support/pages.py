"""The README and the pages under docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language="python"):
    """The code blocks of a page, such as "docs/memory.md"."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)
