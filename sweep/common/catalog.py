"""A method by the name that a user typed, or that a folder stored."""

from collections.abc import Iterable
from typing import Any

from search_spaces.catalog import Entry, all_methods, entry_of
from sweep.common.errors import InputError, suggest
from sweep.common.flags import as_key
from sweep.common.plugins import methods_from

# Format 1 does not say which methods were plug-ins. But none could then bear one of these names.
_BUILT_INTO_FORMAT_1 = """
    bnn_alpha bnn_lv bnn_vi boosting card cqr deep_ensemble deep_ensemble_gmm deep_gp der deterministic dkl
    due dvi expected_kernel_gp flow gp gplvm heteroscedastic_gp hmc kl_kernel_gp laplace latent_covariate_gp
    linear mc_dropout mc_dropout_gmm mve ncp nigp qr stack subspace svgp swag
"""
# By method: the hyperparameters that format 1 lacked, and whose defaults are not what it did.
_IMPLIED_BY_FORMAT_1: dict[str, dict[str, Any]] = {
    "der": {"loss": "appendix"},
    "hmc": {"linear_path": False},
    **{name: {"test_components": None} for name in ("deep_gp", "gplvm", "latent_covariate_gp", "ncp")},
}


def config_of_format_1(name: str, config: dict[str, Any]) -> dict[str, Any]:
    """The stored configuration of a trial or a model, so that today it trains and predicts as it did."""
    return config | _IMPLIED_BY_FORMAT_1.get(name, {})


def was_plug_in_of_format_1(name: str) -> bool:
    return name not in _BUILT_INTO_FORMAT_1.split()


def methods_under(plugins: Iterable[str]) -> dict[str, Entry]:
    """What each name means to a command with these --plugin entries."""
    return all_methods(hidden={entry.name for entry in methods_from(plugins)})


def find_method(name: str, plugins: Iterable[str]) -> Entry:
    key, methods = as_key(name), methods_under(plugins)
    if key not in methods:
        hint = f"{suggest(name, methods)} A method of your own needs --plugin."
        raise InputError(f"There is no method {name!r}. {hint}")
    return methods[key]


def stored_method(name: str, is_plug_in: bool) -> Entry:
    """The one that made a stored result, and never its namesake."""
    if entry := entry_of(name, is_plug_in):
        return entry
    if not is_plug_in:
        raise InputError(f"There is no built-in method {name!r}. Upgrade uqsweep.")
    namesake = ", not from the built-in method of that name" if entry_of(name, is_plug_in=False) else ""
    raise InputError(
        f"This {name} comes from a plug-in{namesake}. Give its --plugin, or in Python import it first."
    )


def hiding_notices(entries: Iterable[Entry]) -> list[str]:
    """A sentence for each plug-in's method among these that bears a built-in's name."""
    return [
        f"{entry.name} is the plug-in's{f' ({entry.file})' if entry.file else ''}, "
        "in place of the built-in method of that name."
        for entry in entries
        if entry.hides_built_in
    ]
