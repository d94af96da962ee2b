import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

import sweep
from search_spaces.catalog import all_methods
from search_spaces.space import Range, Shape
from sweep.planning.limits import too_large
from sweep.planning.options import LaunchOptions
from sweep.planning.ranges import build_spaces

UNDER_A_CAP = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
from sweep.cli import main

for flags in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as error:
        try:
            main(["launch", "--dry-run", *flags.split()])
        except SystemExit as stop:
            print(json.dumps([stop.code, error.getvalue()]))
"""
YAML_FILES = {
    "aliases.yaml": "a0: &a0 [x, x]\n"
    + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
    "merges.yaml": "a0: &a0 {x: 1}\n"
    + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 30}]}}\n" for n in range(8)),
    "deep.yaml": "method: " + "[" * 2000 + "]" * 2000,
    "deep-blocks.yaml": "- " * 2000 + "x",
    "deep-aliases.yaml": "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)),
}


def test_input_past_a_limit_is_refused_in_3_gb(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in YAML_FILES.items():
        Path(name).write_text(text)
    Path("long.yaml.gz").write_bytes(gzip.compress(b"# comment\n" * 10**6) * 400)
    Path("wide.yaml").write_text("mve: {width: {low: 8, high: 1e9}}")
    cases = [
        *(f"--method mve --config {name}" for name in [*YAML_FILES, "long.yaml.gz"]),
        "--method mve --space aliases.yaml",
        "--method mve --space wide.yaml",
        "--method mve --time-budget 99999999999d",
        "--method all --set width=1000000000",
        "--method deep_ensemble --set ensemble_size=100000000",
        "--method mve --set width=50000 --set depth=3",
        "--method deep_ensemble --set width=4096 --set ensemble_size=500",
        "--method bnn_lv --set train_samples=5000 --set latent_samples=5000",
        "--method swag --set width=2048 --set snapshots=5000",
        "--method dvi --set width=5000 --set covariance=full",
        "--method boosting --set trees=10000000 --set members=1000",
        "--method mc_dropout --set width=10000 --set test_samples=5000",
        f"--method qr --set quantiles={','.join(str(n / 2000) for n in range(1, 2000))}",
    ]
    done = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, *cases], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    for case, line in zip(cases, done.stdout.splitlines(), strict=True):
        status, error = json.loads(line)
        assert (status, "limit" in error, len(error.splitlines())) == (2, True, 1), case


@pytest.mark.parametrize("text", ["method: &a [*a]", "? {a: 1}: 2\n: 3", "trials: !!bool maybe", "a: *b"])
def test_odd_yaml_is_an_input_error(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(sweep.InputError):
        LaunchOptions(config=tmp_path / "a.yaml").completed()


def test_aliases_and_merges_of_ordinary_size_work(tmp_path):
    (tmp_path / "a.yaml").write_text("mve: &both {lr: {low: 1e-3, high: 1e-2}}\nqr: {<<: *both, depth: [1]}")
    assert build_spaces([all_methods()["qr"]], [], tmp_path / "a.yaml")["qr"].searches["lr"].low == 1e-3


def test_every_numeric_hyperparameter_has_a_limit():
    for entry in all_methods().values():
        for name, field in entry.config.model_fields.items():
            huge = {int: 10**9, int | None: 10**9, float: 1e300, float | None: 1e300}.get(field.annotation)
            if huge and entry.family != "plug-in":
                with pytest.raises(sweep.InputError, match=f"{name} cannot be"):
                    build_spaces([entry], [f"{name}={huge}"], None)


def test_every_count_among_the_flags_has_a_limit():
    for name, field in LaunchOptions.model_fields.items():
        if field.annotation in (int, int | None) or name.endswith("_per_trial"):
            for value in (10**10, float("inf"), float("nan")):
                with pytest.raises(sweep.InputError, match=name.replace("_", "-")):
                    LaunchOptions.from_keywords({name: value})


def test_the_documented_ranges_fit_on_the_widest_table():
    for entry in all_methods().values():
        searches = {name: item.search for name, item in entry.config.hyperparameters().items()}
        largest = {name: search.high for name, search in searches.items() if isinstance(search, Range)}
        assert too_large(entry.config(**largest), Shape(20_000, 50_000)) is None, entry.name


def test_a_prediction_has_limits_too(table):
    model = sweep.fit("linear", table, target="y")
    for count in (10**9, 0, 2.5):
        with pytest.raises(sweep.InputError, match="draws"):
            model.sample(table, count)
    with pytest.raises(sweep.InputError, match="limit"):
        model.predict(table, exceeds=range(2000))
