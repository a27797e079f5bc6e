"""Commands taken from docs/, so that what is tested is what is documented."""

import re

from harness.workloads import ROOT


def recipe(heading: str, page: str = "launchers") -> list[str]:
    """The code blocks under a heading of a page."""
    section = (ROOT / f"docs/{page}.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```\w*\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
