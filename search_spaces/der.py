from typing import Literal

from search_spaces.catalog import register
from search_spaces.shared import BurnInConfig
from search_spaces.space import APPENDIX, Range, tunable


@register("der", "single network")
class DerConfig(BurnInConfig):
    """Deep evidential regression: one network that predicts a Student t."""

    batchable = True

    evidence_penalty: float = tunable(
        0.01, Range(1e-4, 0.02, log=True), "λ: how much a large error lowers the evidence ν.", ge=0
    )
    evidence_init: float = tunable(
        10.0, Range(3.0, 30.0, log=True), "The evidence ν at the start of training.", gt=0
    )
    loss: Literal["student_t", "appendix"] = tunable(
        "student_t",
        None,
        "student_t: the likelihood of the predicted t. appendix: equation 11, whose intervals are too wide.",
        f"our choice; the alternative is from {APPENDIX}",
    )
    decomposition: Literal["student_t", "appendix"] = tunable(
        "student_t",
        None,
        "The epistemic variance. student_t: β/ν². appendix: 1/ν, as in equation 14, which is too wide.",
        f"our choice; the alternative is from {APPENDIX}",
    )
