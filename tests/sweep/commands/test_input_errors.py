import json
import subprocess
import sys
from pathlib import Path

import pytest

TABLE = "launch --data table.csv --target y"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, table):
    monkeypatch.chdir(tmp_path)
    table.assign(same=1).to_csv("table.csv", index=False)
    table.head(5).to_csv("tiny.csv", index=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("launch --method auto,mve", "auto chooses its own methods"),
        ("lunch", "Did you mean 'launch'"),
        ("launch --method bnn_v", "Did you mean 'bnn_vi'"),
        ("launch --method mve --data nothing.csv --target y", "nothing.csv"),
        ("launch --method mve --data tiny.csv --target y", "Too few rows"),
        ("launch --method mve --data table.csv --target kind", "holds text"),
        ("launch --method mve --data table.csv --target same", "constant"),
        (f"{TABLE} --method mve --features a,knd", "Did you mean 'kind'"),
        (f"{TABLE} --method mve --trials 0", "--trials cannot be '0'"),
        (f"{TABLE} --method mve --trails 3", "--trails"),
        (f"{TABLE} --method mve --time-budget soon", "such as 90s"),
        (f"{TABLE} --method mve --metric coverage", "useless"),
        (f"{TABLE} --method mve --metric crsp", "Did you mean 'crps'"),
        (f"{TABLE} --method deterministic --metric nll", "point forecast"),
        (f"{TABLE} --method mc_dropout --set dropout_rate=1", "less than 1"),
        (f"{TABLE} --method mve --set lr=nan", "finite"),
        (f"{TABLE} --method mve --set width=1.5", "integer"),
        (f"{TABLE} --method mve --set beta=3", "mve has no hyperparameter 'beta'"),
        (f"{TABLE} --method mve --set bnn_vi.beta=3", "not among the chosen"),
        (f"{TABLE} --method mve --set lr", "NAME=VALUE"),
        (f"{TABLE} --method bnn_vi --set stochastic_layers=hidden7", "hidden0, hidden1, head"),
        (f"{TABLE} --method mve --out table.csv", "is a file"),
        (f"{TABLE} --method mve --tracking-uri file:///runs", "sqlite:///mlflow.db"),
        (f"{TABLE} --method mve --address ray://127.0.0.1:10001", "ray job submit"),
        (f"{TABLE} --method mve --gpus-per-trial 2", "--workers-per-trial 2"),
        (f"{TABLE} --method mve --folds 200", "too many"),
        (f"{TABLE} --method mve --slice a=low,high", "edges must be numbers"),
        ("launch --method mve --data table.csv --target a --target-transform log", "above 0"),
        (f"{TABLE} --method bnn_vi --target-transform log --set noise_std=5", "target's units"),
        (f"{TABLE} --method mve --tracking-uri me:secret@127.0.0.1/db", "in '127.0.0.1/db'"),
        (f"{TABLE} --method mve postgresql://me:secret@127.0.0.1/db", "me:***@"),
        ("predict nowhere --data table.csv --output out.csv", "does not exist"),
        ("predict . --data table.csv --output out.csv --level 90", "between 0 and 1"),
        ("score table.csv", "needs the columns mean and std"),
        ("spaces gpp", "Did you mean 'gp'"),
    ],
)
def test_wrong_input_gets_one_message_and_writes_nothing(cli, arguments, message):
    status, out, error = cli(*arguments.split())
    assert (status, out, len(error.splitlines())) == (2, "", 1)
    assert message in error
    assert sorted(path.name for path in Path().iterdir()) == ["table.csv", "tiny.csv"]


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("--space", "mve: {lr: {low: 0.1, high: 0.01}}", "above high"),
        ("--space", "mve: {lr: {low: -1, high: 0.01}}", "greater than 0"),
        ("--space", "mve: {burn_in: {low: 0, high: 0.1, log: true}}", "log range"),
        ("--space", "mve: {activation: [relu, sine]}", "'sine'"),
        ("--space", "mve: {widht: [8]}", "Did you mean 'width'"),
        ("--space", "mve: {lr: [", "not valid YAML"),
        ("--config", "trails: 3", "Did you mean 'trials'"),
        ("--config", "space: 3", "--space cannot be 3"),
        ("--config", "experiment: 2024-13-01", "not valid YAML"),
        ("--config", "- 3", "name: value"),
    ],
)
def test_a_wrong_yaml_file_is_explained(cli, flag, content, message):
    Path("file.yaml").write_text(content)
    status, _, error = cli(*f"{TABLE} --method mve {flag} file.yaml".split())
    assert (status, message in error) == (2, True), error


@pytest.mark.parametrize(
    "arguments",
    ["spaces bnn_vi", f"{TABLE} --method all --dry-run", f"{TABLE} --method mve --drop z"],
)
def test_quick_commands_import_no_slow_library(arguments):
    script = (
        "import atexit, sys; from sweep.cli import main;"
        "atexit.register(lambda: print('loaded:', *{'torch', 'ray', 'mlflow'} & set(sys.modules)));"
        "main()"
    )
    done = subprocess.run([sys.executable, "-c", script, *arguments.split()], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "loaded:"
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "name", ["methods.py", "lightning.py", "pydantic.py", "random.py", "rich/__init__.py"]
)
def test_a_users_file_that_hides_a_library_is_named(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("")
    done = subprocess.run(
        [sys.executable, "-m", "sweep.launch", "--method", "mve"], capture_output=True, text=True
    )
    assert (done.returncode, f"{name} hides" in done.stderr) == (2, True), done.stderr


def test_a_dry_run_describes_the_data_and_writes_nothing(cli):
    status, out, _ = cli("launch", "--method", "all", "--dry-run", "--json")
    data = json.loads(out)["data"]
    assert (status, data["target"], sum(data["splits"].values())) == (0, "wind", data["rows"])
    assert len(list(Path().iterdir())) == 2
