"""Rewrite the table of ranges on each method's page: `python docs/write_ranges.py [METHOD…]`."""

import re
import sys
from pathlib import Path

from search_spaces.catalog import all_methods
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.shared import NetworkConfig
from search_spaces.space import Hyperparameter

PAGES = Path(__file__).parent / "methods"
TABLE = re.compile(r"(?<=<!-- ranges -->\n).*(?=<!-- end ranges -->)", re.DOTALL)


def table(space: dict[str, Hyperparameter]) -> str:
    lines = ["| Name | Searched | Default | Meaning | Source |", "|---|---|---|---|---|"]
    for name, item in space.items():
        searched = item.search if item.searched else "no"
        lines.append(f"| `{name}` | {searched} | {item.default} | {item.meaning} | {item.source} |")
    return "\n".join(lines) + "\n"


def ranges(page: str) -> str:
    """A method's own hyperparameters. Those it shares stand once, on the page `README`."""
    shared = NetworkConfig.hyperparameters() | LikelihoodConfig.hyperparameters()
    if page == "README":
        return table(shared)
    space = all_methods()[page].config.hyperparameters()
    own = {name: item for name, item in space.items() if shared.get(name) != item}
    names = ", ".join(f"`{name}`" for name in space if name not in own)
    footer = f"[Shared ranges](README.md#shared-hyperparameters): {names}.\n" if names else ""
    return "\n".join(part for part in (table(own) if own else "", footer) if part)


def current_text(page: str) -> str:
    return TABLE.sub(lambda _: ranges(page), (PAGES / f"{page}.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in sys.argv[1:] or ["README", *all_methods()]:
        (PAGES / f"{page}.md").write_text(current_text(page), encoding="utf-8")
