"""Rewrite the hyperparameters on each method's page: `python docs/write_ranges.py [METHOD…]`."""

import re
import sys
from pathlib import Path

from search_spaces.catalog import all_methods
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.shared import BurnInConfig, NetworkConfig
from search_spaces.space import APPENDIX, OURS, Hyperparameter

Space = dict[str, Hyperparameter]

PAGES = Path(__file__).parent / "methods"
TABLE = re.compile(r"(?<=<!-- ranges -->\n).*(?=<!-- end ranges -->)", re.DOTALL)
SHARED = BurnInConfig.hyperparameters() | LikelihoodConfig.hyperparameters()
SHARED_LINK = "README.md#shared-hyperparameters"
# A page links to these methods for the hyperparameters that it has in common with them.
BUILDS_ON = {
    "bnn_alpha": ["bnn_vi"],
    "bnn_lv": ["bnn_vi", "bnn_alpha"],
    "cqr": ["qr"],
    "deep_ensemble_gmm": ["deep_ensemble"],
    "deep_gp": ["gplvm"],
    "dkl": ["svgp"],
    "due": ["dkl"],
    "expected_kernel_gp": ["nigp"],
    "gplvm": ["svgp"],
    "heteroscedastic_gp": ["nigp"],
    "kl_kernel_gp": ["nigp"],
    "laplace": ["bnn_vi"],
    "latent_covariate_gp": ["gplvm"],
    "mc_dropout_gmm": ["mc_dropout"],
    "mdn": ["vbll"],
    "ncp": ["gplvm"],
    "nigp": ["gp"],
    "sngp": ["vbll"],
    "subspace": ["bnn_vi", "swag"],
    "svgp": ["gp"],
}


def _table(space: Space) -> str:
    lines = ["| Name | Searched | Default | Meaning |", "|---|---|---|---|"]
    for name, item in space.items():
        searched = item.search if item.searched else "no"
        source = item.source.replace(APPENDIX, "appendix").replace(OURS, "ours")
        credit = "" if item.source == OURS else f" *({source})*"
        lines.append(f"| `{name}` | {searched} | {item.default} | {item.meaning}{credit} |")
    return "\n".join(lines)


def _in_common(space: Space, other: Space) -> Space:
    """The entries of `other` that mean the same in `space`. Their ranges and defaults may differ."""
    return {
        name: item
        for name, item in other.items()
        if name in space and (item.meaning, item.source) == (space[name].meaning, space[name].source)
    }


def _difference(name: str, item: Hyperparameter, original: Hyperparameter) -> str:
    if not item.searched:
        return f"`{name}` stays {item.default}"
    search = [f"searches {item.search}"] if item.search != original.search else []
    default = [f"defaults to {item.default}"] if item.default != original.default else []
    return f"`{name}` {' and '.join(search + default)}"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _inherited(page: str, space: Space) -> tuple[Space, list[str]]:
    """What other pages explain, as it stands there, and the phrases that link to it."""
    methods = {
        f"[`{name}`]({name}.md)'s": all_methods()[name].config.hyperparameters()
        for name in BUILDS_ON.get(page, [])
    }
    network = {f"[every network's]({SHARED_LINK})": NetworkConfig.hyperparameters()}
    inherited: Space = {}
    phrases = []
    for owner, other in (methods | network).items():
        if other.keys() <= space.keys():
            inherited, phrases = _in_common(space, other), [f"{owner} hyperparameters"]
            # Those that it gives another meaning stand in its own table.
            space = {name: item for name, item in space.items() if name not in other}
            break
    for owner, other in ({f"the [shared]({SHARED_LINK})": SHARED} | methods).items():
        if found := {name: item for name, item in _in_common(space, other).items() if name not in inherited}:
            inherited |= found
            phrases.append(f"{owner} {_listed([f'`{name}`' for name in found])}")
    return inherited, phrases


def ranges(page: str) -> str:
    """Links to the hyperparameters that a method inherits, how it changes them, and a table of its own."""
    if page == "README":
        return _table(SHARED) + "\n"
    space = all_methods()[page].config.hyperparameters()
    inherited, phrases = _inherited(page, space)
    changes = [
        _difference(name, space[name], item) for name, item in inherited.items() if item != space[name]
    ]
    own = {name: item for name, item in space.items() if name not in inherited}
    links = f"It takes {', plus '.join(phrases)}." if phrases else ""
    if changes:
        links += f" Here {'; '.join(changes)}."
    return "\n\n".join(part for part in (links, _table(own) if own else "") if part) + "\n"


def current_text(page: str) -> str:
    return TABLE.sub(lambda _: ranges(page), (PAGES / f"{page}.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in sys.argv[1:] or ["README", *all_methods()]:
        (PAGES / f"{page}.md").write_text(current_text(page), encoding="utf-8")
