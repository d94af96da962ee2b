def test_a_notebook_gets_plain_lines_and_no_live_bar(inline_sweep, without_report, monkeypatch, capsys):
    # As a Jupyter kernel sets them.
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-color")
    inline_sweep(method="linear", trials=1)
    shown = capsys.readouterr().err
    assert "linear: 1 trial each" in shown
    assert "; 1/1 trials" in shown
    assert "\x1b[2K" not in shown
