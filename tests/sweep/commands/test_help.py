import re
import shlex
import subprocess
import sys

import pytest

from sweep.cli import COMMANDS
from sweep.commands.running import make_app
from sweep.common import flags


@pytest.fixture
def page(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def show(*arguments):
        status, out, error = cli(*arguments, "--help")
        assert (status, error) == (0, "")
        return out

    return show


def test_the_overview_lists_every_command(page):
    assert re.findall(r"^  ([a-z]+)  ", page(), re.MULTILINE) == list(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_shown_in_a_group_with_its_value_named(page, name):
    text = page(name)
    app = make_app(name, COMMANDS[name])
    for argument in app.assemble_argument_collection(parse_docstring=True).filter_by(show=True):
        cure = f"annotate {argument.name} with flag(GROUP, 'VALUE'), and give it a docstring"
        assert argument.parameter.group[0] in vars(flags).values(), cure
        assert argument.parameter.help, cure
        if argument.name.startswith("--") and not argument.is_flag():
            assert f"\n  {argument.name} {argument.parameter.metavar}  " in text, cure


@pytest.mark.parametrize("name", COMMANDS)
def test_the_page_is_plain_text_that_fits_80_columns(page, name):
    lines = page(name).splitlines()
    assert lines[0].startswith(f"Usage: uqsweep {name} ")
    assert [line for line in lines if len(line) > 80 or line != line.rstrip() or not line.isprintable()] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_parse(page, name):
    examples = re.findall(rf"^  uqsweep {name}\b(.*)", page(name), re.MULTILINE)
    assert examples
    for example in examples:
        function, _, _ = make_app(name, COMMANDS[name]).parse_args(shlex.split(example), exit_on_error=False)
        assert function is COMMANDS[name]


def test_help_imports_no_numerical_library():
    script = (
        "import atexit, sys; from sweep.cli import main;"
        "slow = {'torch', 'ray', 'mlflow', 'pandas', 'numpy'};"
        "atexit.register(lambda: print('loaded:', *slow & set(sys.modules)));"
        "main(['launch', '--help'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "loaded:")
