"""Every flag of `launch`. The command line, a --config file and `sweep.run` all fill this one model."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from cyclopts import Parameter
from pydantic import Field, ValidationError, field_validator

from sweep.common.errors import InputError, invalid_option
from sweep.common.flags import CLUSTER, MAIN, MLFLOW, OTHER, RESULTS, SEARCH, as_key, flag
from sweep.common.uris import is_uri
from sweep.data.options import DataOptions

# For a flag that Python may give any object. On the command line it is one word, and stays text.
_AS_TYPED = Parameter(converter=lambda _, tokens: tokens[0].value, n_tokens=1)
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MOST_DAYS = 1_000
_DURATION = (
    r"(\d+(?:\.\d+)?)\s*(?:(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:(?:ou)?rs?)?|(d)(?:ays?)?)\s*"
)


def parse_duration(text: str, option: str = "--time-budget") -> float:
    """Seconds, from 90, 10m or 1h30m."""
    spelled = text.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", spelled):
        spelled += "s"
    if re.fullmatch(f"(?:{_DURATION})+", spelled):
        parts = re.findall(_DURATION, spelled)
        seconds = sum(float(number) * _SECONDS["".join(unit)] for number, *unit in parts)
        if seconds > _MOST_DAYS * _SECONDS["d"]:
            raise InputError(f"{option} cannot be {text!r}. The limit is {_MOST_DAYS:,} days.")
        if seconds:
            return seconds
    raise InputError(f"{option} cannot be {text!r}. Write a length of time, such as 90s, 10m or 1h30m.")


def split_commas(entries: list[str]) -> list[str]:
    """Names from `A,B` and from repeated flags, in lower case and without repeats."""
    names = (as_key(name) for entry in entries for name in entry.split(","))
    return list(dict.fromkeys(name for name in names if name))


def _hyperparameter_of(pin: str) -> str:
    """NAME, from NAME=VALUE or METHOD.NAME=VALUE."""
    return pin.partition("=")[0].rpartition(".")[2].strip().lower()


class LaunchOptions(DataOptions):
    method: Annotated[list[str], flag(MAIN, "NAME,...")] = []
    """The methods to tune, or `all`. Default: `auto`, which chooses, tunes and stacks several."""
    data: Annotated[Any, flag(MAIN, "FILE"), _AS_TYPED] = "storms"
    """A table, an image set's folder, or the name of a built-in set."""

    plugin: Annotated[list[str], flag(OTHER, "FILE")] = []
    """A Python file or module with your own methods, backbones or data sets. Repeatable."""

    trials: Annotated[int | None, flag(MAIN, "N")] = Field(None, ge=1, le=1_000_000)
    """Trials for each method. Default: 20, more on a large cluster, or as many as fit in --time-budget."""
    time_budget: Annotated[str | None, flag(MAIN, "TIME")] = None
    """Such as 10m. For auto, the whole command's time. Otherwise each method's, for starting trials."""
    trial_timeout: Annotated[str | None, flag(SEARCH, "TIME")] = None
    """End a trial as failed after this long, such as 30m."""
    epochs: Annotated[int | None, flag(SEARCH, "N")] = Field(None, ge=1, le=10_000_000)
    """Most epochs in a trial. Default: from 1000 on tiny tables down to 10 on large ones."""
    no_early_stopping: Annotated[bool, flag(SEARCH)] = False
    """Turn off both pruning and patience."""
    sampler: Annotated[Literal["tpe", "random"], flag(SEARCH, "NAME")] = "tpe"
    """What proposes configurations: tpe, which is Optuna's, or random."""
    metric: Annotated[list[str], flag(SEARCH, "NAME,...")] = Field(["crps"], min_length=1)
    """The validation objective, crps by default. With A,B, the first chooses from their Pareto front."""
    set: Annotated[list[str], flag(SEARCH, "NAME=VALUE")] = []
    """Pin a hyperparameter, as NAME=VALUE or METHOD.NAME=VALUE. Repeatable."""
    space: Annotated[Any, flag(SEARCH, "FILE"), _AS_TYPED] = None
    """A YAML file of search ranges that replace the documented ones."""
    config: Annotated[str | None, flag(OTHER, "FILE")] = None
    """A YAML file with any of these flags. Flags on the command line win."""
    trial_seed: Annotated[int | None, flag(SEARCH, "N")] = Field(None, ge=0, lt=2**31)
    """The seed of trial 0, to repeat a recorded trial; trial n adds n. Default: --seed."""
    repeats: Annotated[int | None, flag(RESULTS, "N")] = Field(None, ge=1, le=1_000)
    """Retrain each chosen configuration with this many new seeds, and report the spread."""
    refit: Annotated[bool, flag(RESULTS)] = False
    """Retrain the winner on more rows, and predict with that. Under --time it learns the latest too."""
    stack: Annotated[bool, flag(RESULTS)] = False
    """Add the method `stack`: the best mixture of the chosen models."""
    abstain_above: Annotated[float | None, flag(RESULTS, "STD")] = Field(None, gt=0, allow_inf_nan=False)
    """Also score keeping only the rows whose predicted std is at most this."""
    out: Annotated[str | None, flag(MAIN, "DIR")] = None
    """The sweep's folder. The same command resumes it. Default: sweeps/DATA-TARGET."""

    address: Annotated[str | None, flag(CLUSTER, "ADDRESS")] = None
    """A Ray cluster, as HOST:PORT or `auto`. Default: RAY_ADDRESS, else a private Ray on this machine."""
    wait_for_nodes: Annotated[str, flag(CLUSTER, "TIME")] = "15m"
    """How long a joined cluster may take to supply the first worker."""
    checkpoint_every: Annotated[str, flag(CLUSTER, "TIME")] = "30s"
    """How often a trial is saved, to resume after a lost node or a stop."""
    storage: Annotated[str | None, flag(CLUSTER, "URI")] = None
    """A folder or URI that all nodes share. It keeps a copy of the sweep, to resume on a new cluster."""
    cpus_per_trial: Annotated[float, flag(CLUSTER, "N")] = Field(1, gt=0, le=10_000)
    """CPUs for each worker of a trial."""
    gpus_per_trial: Annotated[float | None, flag(CLUSTER, "N")] = Field(None, ge=0, le=10_000)
    """GPUs for each worker of a trial; fractions share one. Default: by each method's need."""
    workers_per_trial: Annotated[int, flag(CLUSTER, "N")] = Field(1, ge=1, le=10_000)
    """Train each trial on this many workers, with Ray Train. For large models only."""
    precision: Annotated[Literal["float32", "tf32", "bf16"], flag(CLUSTER, "TYPE")] = "float32"
    """The arithmetic of networks' training steps. GP solves and predictions stay in float64."""
    cohort: Annotated[int | None, flag(CLUSTER, "N")] = Field(None, ge=1, le=1024)
    """Most trials that one worker trains as one batched model. 1 turns it off. Default: what pays."""
    max_concurrent: Annotated[int | None, flag(CLUSTER, "N")] = Field(None, ge=1, le=1_000_000)
    """Most trials, or cohorts, at once. Default: as many as fit. With 1, a CPU sweep repeats exactly."""

    tracking_uri: Annotated[str | None, flag(MLFLOW, "URI")] = None
    """The MLflow store. Default: MLFLOW_TRACKING_URI, else sqlite:///mlflow.db."""
    experiment: Annotated[str | None, flag(MLFLOW, "NAME")] = Field(None, min_length=1, max_length=256)
    """The MLflow experiment. Default: DATA-TARGET."""
    dry_run: Annotated[bool, flag(MAIN)] = False
    """Read the data, check everything and print the plan. Start nothing and write nothing."""
    as_json: Annotated[bool, flag(OTHER, name="--json")] = False
    """Print only summary.json on standard output."""

    @field_validator("out", "config", "storage", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("storage")
    @classmethod
    def _uri_is_whole(cls, value: str | None) -> str | None:
        """`Path("s3://bucket")` has lost a slash, and would become a local folder."""
        if value and is_uri(value) and "://" not in value:
            raise ValueError("write a URI with ://, and as text")
        return value

    @field_validator("plugin", mode="before")
    @classmethod
    def _paths_as_text(cls, value: Any) -> Any:
        return [cls._path_as_text(entry) for entry in (value if isinstance(value, list | tuple) else [value])]

    @field_validator("set", mode="before")
    @classmethod
    def _mapping_as_pins(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        pins = []
        for name, pinned in value.items():
            if isinstance(pinned, Mapping):
                pins += [f"{name}.{key}={item}" for key, item in pinned.items()]
            else:
                pins.append(f"{name}={pinned}")
        return pins

    @classmethod
    def from_keywords(cls, keywords: Mapping[Any, Any], source: str = "") -> Self:
        """Names may be spelt as flags or as Python keywords. `source` says where they came from."""
        given = {
            as_key(str(name).strip().lstrip("-")): value
            for name, value in keywords.items()
            if value is not None
        }
        if "json" in given:
            given["as_json"] = given.pop("json")
        if isinstance(given.get("early_stopping"), bool):
            given["no_early_stopping"] = not given.pop("early_stopping")
        try:
            return cls(**given)
        except ValidationError as error:
            raise invalid_option(error, cls.model_fields, source) from None

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}

    def completed(self) -> Self:
        """With --config read, the plug-ins loaded, and what a plug-in's data set brings filled in."""
        from sweep.common.plugins import load_plugins, with_registered_data

        options = self.with_config_file()
        load_plugins(options.plugin)
        data, flags = with_registered_data(options.data)
        if data is options.data:
            return options
        return self.from_keywords(flags | options.given() | {"data": data})

    def with_config_file(self) -> Self:
        if self.config is None:
            return self
        from sweep.planning.yaml_file import read_mapping

        stored = self.from_keywords(read_mapping(self.config, "--config"), f" in {self.config}")
        # A flag that pins a name for all methods also wins over the file's pin for one.
        pinned = split_commas([pin.partition("=")[0] for pin in self.set])
        kept = [pin for pin in stored.set if _hyperparameter_of(pin) not in pinned]
        return self.from_keywords(stored.given() | self.given() | {"set": kept + self.set})
