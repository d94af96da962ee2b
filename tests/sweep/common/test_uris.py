from pathlib import Path

import pytest

import sweep
from sweep.common.uris import redact

SECRET_URIS = [
    "postgresql://me:s3c@r/et@127.0.0.1:5432/db",
    "postgresql+psycopg2://me:my s3c@127.0.0.1/db",
    "mysql://127.0.0.1/db?user=me&password=s3c@r/et",
    "https://s3c@127.0.0.1/x",
    "https://s3c:@127.0.0.1/x",
    "https://s3c:x-oauth-basic@127.0.0.1/x",
    "redis://:s3c@127.0.0.1",
    "HTTP://me@example.org:1#s3c@127.0.0.1",
    "http://127.0.0.1:9/?api_key=s3c&a=1",
    "http://127.0.0.1:9/t.csv?X-Amz-Credential=s3c&X-Amz-Signature=s3c",
    "http://127.0.0.1:9/t.csv?sv=1&sig=s3c#access_token=s3c",
    "mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Ds3c",
    "me:s3c@127.0.0.1:6379",
]


@pytest.mark.parametrize("uri", SECRET_URIS)
def test_a_secret_is_hidden_in_any_text_and_as_a_path(uri):
    for shown in (uri, Path(uri), repr(uri), f"--data={uri}", Path("/home", uri)):
        text = redact(f"cannot reach {shown} today")
        assert "s3c" not in text or shown == Path("/home", SECRET_URIS[-1])
        assert text.startswith("cannot reach ") and text.endswith(" today")
        assert redact(text) == text


def test_a_known_uris_password_is_hidden_where_it_stands_alone():
    assert redact("bad password 'a!b'", "mysql://me:a%21b@127.0.0.1") == "bad password '***'"


@pytest.mark.parametrize(
    "text",
    [
        "http://127.0.0.1:5000 is down; ask me@example.org",
        "postgresql://me@127.0.0.1/db?sslmode=require",
        "abfs://container@account/x",
        "sqlite:////home/me@work/mlflow.db",
        "--set mve.lr=0.1 at 12:30",
    ],
)
def test_text_without_secrets_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            f"launch --method mve --dry-run --{flag} URI"
            for flag in ("data", "config", "space", "plugin", "out")
        ),
        "predict URI --data a.csv --output b.csv",
        "predict . --data a.csv --output URI",
        "report URI",
        "score URI",
        "spaces --plugin URI",
    ],
)
def test_a_uri_in_place_of_a_path_is_refused_without_its_secrets(cli, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    status, out, error = cli(*arguments.replace("URI", "s3://me:s3c@127.0.0.1/t.csv?token=s3c").split())
    assert (status, "is a URI" in error, "s3c" in out + error) == (2, True, False), error
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("flag", ["tracking-uri", "method", "target", "trials", "set", "metric", "address"])
def test_no_flag_echoes_a_token(cli, flag):
    flags = {"--method": "mve", f"--{flag}": "https://s3c@127.0.0.1:9/?api_key=s3c"}
    _, out, error = cli("launch", "--dry-run", *(word for pair in flags.items() for word in pair))
    assert out + error
    assert "s3c" not in out + error


def test_a_trials_error_is_stored_without_its_secrets(inline_sweep, monkeypatch):
    def fit(*arguments):
        raise OSError("cannot fetch https://me:hunter2@127.0.0.1/weights")

    monkeypatch.setattr("methods.running.trial.fit", fit)
    inline_sweep(trials=1)
    for name in ("out/ledger.jsonl", "out/summary.json", "out/trials.csv", "out/report.html", "mlflow.db"):
        stored = Path(name).read_bytes()
        assert b"me:***@" in stored and b"hunter2" not in stored, name
    with pytest.raises(sweep.SweepError, match=r"me:\*\*\*@"):
        sweep.fit("mve", "table.csv", target="y")


def test_a_uri_that_went_through_path_is_no_local_storage():
    with pytest.raises(sweep.InputError, match="write a URI with"):
        sweep.run(method="mve", storage=Path("s3://bucket/runs"), dry_run=True)
