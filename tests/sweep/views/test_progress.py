import re

from methods.core.plan import TrialPlan
from sweep.tuning.in_process import InProcessExecutor
from sweep.tuning.jobs import Job


def test_a_notebook_gets_plain_lines_and_no_live_bar(inline_sweep, without_report, monkeypatch, capsys):
    # As a Jupyter kernel sets them.
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-color")
    inline_sweep(method="linear", trials=1)
    shown = capsys.readouterr().err
    assert "linear: 1 trial each" in shown
    assert "; 1/1 trials" in shown
    assert "\x1b[2K" not in shown


def test_a_trial_that_runs_far_longer_than_the_others_is_named(
    inline_sweep, without_report, monkeypatch, capsys
):
    run = InProcessExecutor.run

    def then_one_hangs(executor, jobs, watch):
        run(executor, jobs)
        for seconds in (5, 100, 101, 250):
            watch([(Job("linear", 7, {}, TrialPlan()), seconds)])

    monkeypatch.setattr(InProcessExecutor, "run", then_one_hangs)
    inline_sweep(method="linear", trials=1)
    named = re.findall(r"linear trial 7 has run for (\w+)", capsys.readouterr().err)
    assert named == ["1m40s", "4m10s"]
