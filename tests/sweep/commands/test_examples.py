"""The manual's examples run as they are printed, but on a budget of one short trial."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from search_spaces import catalog
from sweep.planning.options import LaunchOptions

ROOT = Path(__file__).parents[3]
# These need an installer, a cluster, a server or data that do not ship. Where a test can have them, one does.
NOT_RUN = re.compile(r"venv|--address|FOLDER|benchmarks/|mlflow models|tune\.Tuner|MethodContract|study")
# The sweeps that a page takes for granted.
EARLIER = {
    "predicting.md": "uqsweep launch --method linear",
    "comparing.md": "uqsweep launch --method linear --data concrete.csv --target strength",
    "uncertain-inputs.md": "uqsweep launch --method linear --data wells.csv --target yield"
    " --features depth,flow --out sweeps/wells",
}


def examples(page):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [(language, code) for language, code in blocks if not NOT_RUN.search(code)]


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if page.name != "cluster.md" and examples(page)
]


@pytest.fixture
def rows(inline_sweep, without_report, table, monkeypatch):
    completed = LaunchOptions.completed
    budget = {"trials": 1, "epochs": 2, "folds": 1}
    monkeypatch.setattr(LaunchOptions, "completed", lambda self: completed(self).model_copy(update=budget))
    monkeypatch.setattr("sweep.results.tracker.Tracker.start", lambda self: None)
    catalog.all_methods()
    monkeypatch.setattr(catalog, "_entries", dict(catalog._entries))
    shutil.copy(ROOT / "docs/examples/mdn.py", ".")
    table.assign(batch=table.index // 5).rename(columns={"y": "strength"}).to_csv("concrete.csv", index=False)
    wells = pd.DataFrame({"depth": table.a, "flow": table.b, "flow_error": 0.1, "yield": table.y})
    wells.to_csv("wells.csv", index=False)
    storms = pd.read_csv(ROOT / "sweep/data/builtin/storms.csv.gz", nrows=8)
    new = pd.concat([table[:8], wells[:8], storms], axis=1).assign(x=np.linspace(-1, 1, 8))
    new.to_csv("new.csv", index=False)
    yield {"frame": table, "new_frame": new, "rows": new}
    sys.modules.pop("uqsweep_plugin_mdn", None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, rows, cli):
    for language, code in [("sh", EARLIER.get(page.name, "")), *examples(page)]:
        if language == "python":
            exec(code, rows)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            match shlex.split(line, comments=True):
                case ["uqsweep", *arguments]:
                    status, _, error = cli(*arguments)
                    assert status == 0, f"{line}\n{error}"
                    if "--output" in arguments:
                        written = pd.read_csv(arguments[arguments.index("--output") + 1])
                        assert (written.filter(regex="std$").iloc[:, 0] > 0).all()
                case ["python", *arguments]:
                    subprocess.run([sys.executable, *arguments], check=True)
                case ["echo", text, ">", name]:
                    Path(name).write_text(text)
                case []:
                    pass
                case _:
                    pytest.fail(f"This test cannot run `{line}`.")


def test_the_script_draws_the_notes_demonstration(tmp_path):
    runpy.run_path(str(ROOT / "docs/examples/uncertain_inputs.py"))["main"](tmp_path / "bands.png", rows=60)
    assert (tmp_path / "bands.png").read_bytes().startswith(b"\x89PNG")
