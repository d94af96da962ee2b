"""Whether a chosen model's Markov chains agree."""

from typing import Any

from sweep.results.ledger import Trial

R_HAT_LIMIT = 1.1


def convergence(method: str, trial: Trial) -> dict[str, Any]:
    """Empty for a method that makes no such claim. R̂ is None where the draws were too few to judge."""
    median, largest = (
        trial.curves[key][-1][1] if key in trial.curves else None for key in ("r_hat", "r_hat_max")
    )
    if largest is None and not (method == "hmc" and "acceptance" in trial.curves):
        return {}
    return {"converged": largest is not None and largest < R_HAT_LIMIT, "r_hat": median, "r_hat_max": largest}


def r_hat_text(chains: dict[str, Any]) -> str:
    """Of what `convergence` gave."""
    return "too few draws" if chains["r_hat_max"] is None else f"R-hat {chains['r_hat_max']:.2f}"
