"""--storage keeps a copy from which a new cluster resumes."""

import json
import shutil
import threading
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import fs

import sweep
from sweep.images.synthetic import write_synthetic
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan
from sweep.results import mirror as mirroring
from sweep.results.ledger import Ledger
from sweep.results.stored_copy import StoredCopy

COPY = Path("store/sweeps/out")
# Trial 0 has the lowest rate, and in so few epochs a later trial beats it.
FLAGS = {"method": "mve", "space": {"mve": {"lr": {"low": 0.01, "high": 0.08}}}, "sampler": "random"}


@pytest.fixture(autouse=True)
def without_mlflow(monkeypatch):
    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)
    monkeypatch.setattr(mirroring, "_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(mirroring, "_LAST_PAUSES", (0, 0))


@pytest.fixture
def run(inline_sweep, without_report):
    return lambda **flags: inline_sweep(**FLAGS | {"storage": "store"} | flags)


def files(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def mirror_of(out):
    flags = FLAGS | {
        "data": "table.csv",
        "target": "y",
        "epochs": 6,
        "folds": 1,
        "out": out,
        "storage": "store",
    }
    mirror = mirroring.mirror_for(draft_plan(LaunchOptions.from_keywords(flags)), Path(out), print)
    mirror.prepare()
    return mirror


def test_the_copy_is_the_whole_folder_and_opens_like_one(inline_sweep, cli, capsys):
    inline_sweep(method="mve,linear", stack=True, refit=True, conformal=True, slice="kind", storage="store")
    assert capsys.readouterr().err.count(str(COPY.absolute())) == 2
    assert files(COPY) == files("out") and "refit/model.json" in files(COPY)
    shutil.rmtree("out")
    assert cli("predict", COPY, "--data", "table.csv", "--output", "new.csv")[0] == 0
    assert cli("report", COPY)[0] == 0


@pytest.mark.parametrize("out", ["out", None])
def test_an_empty_disk_resumes_from_the_copy(run, workdir, out):
    storage = (workdir / "store").as_uri()
    folder = run(out=out, storage=storage).folder
    before = (folder / "ledger.jsonl").read_bytes()
    shutil.rmtree(folder)
    run(out=out, storage=storage, trials=3)
    assert (folder / "ledger.jsonl").read_bytes().startswith(before)
    assert len(pd.read_csv(folder / "trials.csv")) == 3
    assert files(Path("store/sweeps", folder.name)) == files(folder)


def test_images_resume_and_their_cache_is_stored_once(run):
    write_synthetic("spirals", storms=14, frames=2, size=16)
    flags = {"data": "spirals", "target": "wind", "group": "storm"}
    first = run(**flags, trials=1, epochs=1).summary
    assert files(COPY) == {name: data for name, data in files("out").items() if "image-cache" not in name}
    assert len(list(Path("store").rglob("*.raw"))) == 1
    shutil.rmtree("out")
    assert run(**flags, trials=1, epochs=1).summary["methods"] == first["methods"]


@pytest.mark.parametrize("out", ["out", None])
def test_other_settings_under_the_same_name_get_a_place_of_their_own(run, out):
    stored = {}
    for seed in (0, 1, 1, 0):
        folder = run(out=out, seed=seed).folder
        assert stored.setdefault(seed, Ledger.read(folder).id) == Ledger.read(folder).id
        shutil.rmtree(folder)
    assert [Ledger.read(place).id for place in sorted(Path("store/sweeps").iterdir())] == [*stored.values()]


def test_a_folder_behind_ahead_or_apart_loses_no_trial(run):
    run(trials=1)
    shutil.copytree("out", "early")
    run(trials=2, storage=None)
    run(trials=2)
    assert files(COPY) == files("out")
    longer = (COPY / "ledger.jsonl").read_bytes()

    shutil.rmtree("out")
    shutil.copytree("early", "out")
    run(trials=2)
    assert Path("out/ledger.jsonl").read_bytes() == longer

    shutil.rmtree("out")
    shutil.copytree("early", "out")
    run(trials=3, storage=None)
    run(trials=3)
    assert (COPY / "ledger.jsonl").read_bytes() == longer
    assert files("store/sweeps/out~2") == files("out")


def test_two_drivers_never_write_to_one_copy(run):
    run(trials=1)
    other = mirror_of("elsewhere/out")
    run(trials=2)
    run(trials=3, out="elsewhere/out", storage=None)
    other.copy_now()
    assert files(COPY) == files("out") and files("store/sweeps/out~2") == files("elsewhere/out")


def test_the_users_own_files_are_neither_copied_nor_deleted(run):
    mine = ["notes.txt", "mve/notes.txt", "refit/model.json", "qr/predictions.csv"]
    for name in mine:
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_text("mine")
    run(trials=1)
    assert not files(COPY).keys() & set(mine)
    (COPY / "mve/plot.png").write_text("theirs")
    run(trials=4, out="elsewhere/out")
    run(trials=4)
    assert all(files("out")[name] == b"mine" for name in mine)
    assert "mve/plot.png" in files(COPY).keys() - files("out").keys()


def test_a_place_that_holds_no_sweep_is_left_alone(run):
    COPY.mkdir(parents=True)
    (COPY / "trials.csv").write_text("mine")
    run()
    assert files(COPY) == {"trials.csv": b"mine"} and files("store/sweeps/out~2") == files("out")


@pytest.mark.parametrize("storage", ["out", "."])
def test_a_folder_within_the_storage_is_not_copied(run, workdir, storage):
    run(storage=storage)
    assert len(list(workdir.rglob("ledger.jsonl"))) == 1


def test_checkpoints_come_and_go(run):
    run(trials=1)
    checkpoint = Path(".checkpoints/mve-1-0123456789abcdef.safetensors")
    ("out" / checkpoint).parent.mkdir(exist_ok=True)
    ("out" / checkpoint).write_text("weights")
    Path("out/.checkpoints/my-own.safetensors").write_text("mine")
    mirror_of("out").copy_now()
    assert not list(COPY.rglob("my-own.*"))
    new = mirror_of("new/out")
    assert ("new/out" / checkpoint).read_text() == "weights"
    ("new/out" / checkpoint).unlink()
    new.copy_now()
    assert not (COPY / checkpoint).exists()


class Crash(BaseException):
    pass


class Dying(fs.LocalFileSystem):
    """A real folder, whose writer dies before its nth change."""

    def change(self):
        self.changes_left -= 1
        if self.changes_left < 0:
            raise Crash

    def move(self, *paths):
        self.change()
        super().move(*paths)

    def delete_file(self, path):
        self.change()
        super().delete_file(path)


@pytest.mark.parametrize("has_copy", [False, True])
def test_a_crash_at_any_step_of_a_copy_restores_the_model_that_the_ledger_names(run, has_copy):
    models = {}
    for trials, storage in ((1, "store" if has_copy else None), (6, None)):
        run(trials=trials, storage=storage)
        models[Ledger.read(Path("out")).methods["mve"].best.number] = files("out/mve")
    assert len(models) == 2
    Path("store").mkdir(exist_ok=True)
    shutil.copytree("store", "before")
    for changes in range(100):
        shutil.rmtree("store")
        shutil.copytree("before", "store")
        mirror = mirror_of("out")
        mirror._system = Dying()
        mirror._system.changes_left = changes
        try:
            mirror.copy_now()
            break
        except Crash:
            pass
        if (COPY / "mve/model/model.json").exists():
            assert any(
                all(model[f"model/{name}"] == data for name, data in files(COPY / "mve/model").items())
                for model in models.values()
            )
        new = Path(f"new-{changes}/out")
        restored = mirror_of(str(new))
        if new.exists() and Ledger.read(new).ranking():
            assert files(new / "mve") == models[Ledger.read(new).methods["mve"].best.number]
            restored.copy_now()
            assert files(COPY) == files(new)
    assert changes > 5 and files(COPY) == files("out")


def test_a_model_that_is_being_replaced_is_not_copied(run, monkeypatch):
    run(trials=1)
    before = files(COPY)

    def crash(ledger, method):
        raise Crash

    monkeypatch.setattr("sweep.results.best_models.settle_model", crash)
    with pytest.raises(Crash):
        run(trials=6, storage=None)
    monkeypatch.setattr(mirroring, "_SNAPSHOT_ATTEMPTS", 1)
    with pytest.raises(sweep.SweepError, match="being replaced"):
        mirror_of("out").copy_now()
    assert files(COPY) == before


@pytest.mark.parametrize("fault", ["hangs", "fails"])
def test_a_bad_store_stops_no_trial_and_the_end_says_so(run, monkeypatch, fault):
    released = threading.Event()

    def update(*_):
        if fault == "hangs":
            released.wait()
        raise OSError("the share is gone")

    with monkeypatch.context() as patch:
        patch.setattr(StoredCopy, "update", update)
        patch.setattr(mirroring, "_STALL_SECONDS", 0.5 if fault == "hangs" else 60)
        with pytest.raises(sweep.SweepError, match=r"is behind.*only in .*out") as caught:
            run(trials=3)
    released.set()
    for thread in threading.enumerate():
        if thread.name == "uqsweep-storage":
            thread.join()
    assert caught.value.exit_status == 1
    assert json.loads(Path("out/summary.json").read_text())["methods"]["mve"]["trials"]["complete"] == 3
    run(trials=3)
    assert files(COPY) == files("out")


def test_a_dry_run_names_the_copy_and_writes_nothing(run, capsys):
    run(dry_run=True)
    assert str(COPY) in capsys.readouterr().err
    assert not Path("store").exists() and not Path("out").exists()


@pytest.mark.parametrize("storage", ["table.csv/store", "nosuch://me:hunter2@127.0.0.1/x?sig=hunter2"])
def test_an_unusable_storage_is_refused_before_any_trial(run, storage):
    with pytest.raises(sweep.InputError, match="--storage") as caught:
        run(storage=storage)
    assert "hunter2" not in str(caught.value) and not Path("out").exists()


def test_a_ray_jobs_results_outlive_its_working_folder(run, workdir, monkeypatch):
    run(trials=1, storage=None)
    shipped = Path("out/ledger.jsonl").read_bytes()
    job = workdir / "ray/session_1/runtime_resources/working_dir_files/_ray_pkg_1"
    shutil.copytree("out", job / "out")
    monkeypatch.setenv("UQSWEEP_RESULTS", str(workdir / "kept"))
    monkeypatch.chdir(job)
    flags = {"data": workdir / "table.csv"}
    assert run(**flags).folder == workdir / "kept/out"
    assert run(**flags, out=None, storage=None).folder == workdir / "kept/sweeps/table-y"
    assert Path("sweeps/table-y/summary.json").exists()
    monkeypatch.chdir(workdir)
    shutil.rmtree("ray")
    assert Path("kept/out/ledger.jsonl").read_bytes().startswith(shipped)
    assert Path("kept/sweeps/table-y/summary.json").exists() and files("kept" / COPY) == files("kept/out")
