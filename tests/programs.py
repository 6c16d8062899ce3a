"""The manual's pages, and the programs in them."""

import re

from tests.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def write_programs(folder, url="http://127.0.0.1:8000"):
    """Saves each code block that starts with a file name."""
    for page in PAGES:
        for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page.read_text(), re.DOTALL):
            (folder / name).write_text(code.replace("http://127.0.0.1:8000", url))
