import html
import io
import re
import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import special

from sweep.commands.report import report
from sweep.common.errors import InputError
from sweep.results.ledger import Ledger
from sweep.results.row_scores import metrics_by_split, write_row_scores, write_slices
from sweep.results.summary import build_summary
from sweep.views.html.chart import BLUE, GREY, ORANGE, Axis
from sweep.views.html.importance import importances
from sweep.views.html.page import write_report
from sweep.views.html.predictions import calibration_plot, retained_rmse

HOSTILE = '<script>alert("x")</script> $\\frac{$ {{ 7*7 }} 風速'
SPACE = {
    "lr": {"low": 1e-4, "high": 3e-2, "log": True},
    "activation": {"choices": ["relu", "gelu", "tanh"]},
    "backbone": {"choices": ["mlp"]},
    "ensemble_size": {"low": 5, "high": 20, "log": False},
}


def held_out_rows(count, std_factor=1.0, bias=0.0, ood=False):
    rng = np.random.default_rng(0)
    split = np.resize(["val", "test", "ood"] if ood else ["val", "test"], count)
    signal, noise = rng.uniform(10, 60, count), rng.uniform(1, 6, count) * np.where(split == "ood", 2, 1)
    y, mean, std = rng.normal(signal, noise), signal + bias, noise * std_factor
    z = (y - mean) / std
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return pd.DataFrame(
        {"row": range(count), "split": split, "group": range(count), "y": y, "mean": mean, "std": std}
        | {"lower": mean - 1.645 * std, "upper": mean + 1.645 * std}
        | {"crps": std * (z * (2 * special.ndtr(z) - 1) + 2 * density - np.pi**-0.5)}
        | {"nll": z**2 / 2 + np.log(std * np.sqrt(2 * np.pi)), "central_level": 2 * special.ndtr(abs(z)) - 1}
    )


def new_ledger(folder, rows=400, metric=("crps",), name="wind", **launch):
    ledger = Ledger.open(folder)
    splits = {"train": 2 * rows, "val": rows // 2, "test": rows // 2}
    data = {"rows": 3 * rows, "dropped_rows": 0, "target": name, "features": {name: "numeric"}}
    ledger.begin(name, {"metric": list(metric), "seed": 0}, data | {"splits": splits})
    ledger.append("launch", **launch)
    return ledger


def add_method(ledger, name, rows=None, trials=3, states=("complete",), floor=2.0, space=SPACE, error="boom"):
    """Only `lr` affects the score."""
    rng = np.random.default_rng(len(ledger.methods))
    ledger.append("method", method=name, settings={}, space=space)
    for number in range(trials):
        config = {
            key: search["choices"][rng.integers(len(search["choices"]))]
            if "choices" in search
            else type(search["low"])(
                (np.geomspace if search["log"] else np.linspace)(search["low"], search["high"])[
                    rng.integers(50)
                ]
            )
            for key, search in space.items()
        }
        loss, state = floor + np.log10(config["lr"] / 5e-3) ** 2, states[number % len(states)]
        val = {"crps": loss, "rmse": loss + rng.random(), "r2": 1 - loss / 10} if state == "complete" else {}
        ledger.append("start", method=name, trial=number, seed=0, config=config)
        failure = error if state == "failed" else None
        ledger.append("finish", method=name, trial=number, state=state, val=val, seconds=2.0, error=failure)
    if rows is not None:
        write_row_scores(ledger.folder / name, rows)
        with np.errstate(all="ignore"):
            scores = metrics_by_split(rows, ledger.launch.get("abstain_above"))
        del scores["val"]
        best = ledger.methods[name].best.number
        ledger.append("scored", method=name, trial=best, scores=scores, abstain_above=None)


def page_of(ledger):
    write_report(ledger, build_summary(ledger))
    return (ledger.folder / "report.html").read_text(encoding="utf-8")


def section(page, anchor):
    return re.search(f'<section id="{anchor}".*?</section>', page, re.DOTALL)[0]


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def marks(markup, title, colour):
    """The panel's paths of that colour, as [points, 2] arrays from 0 to 1 along each axis."""
    figure = re.search(f"<b>{title}</b>.*?</figure>", markup, re.DOTALL)[0]

    def points(style):
        paths = re.findall(f'<path d="([^"]*)"[^>]*stroke: {style}', figure)
        return [np.array(re.findall(r"[\d.]+", path), float).reshape(-1, 2) for path in paths]

    (corner, top), (_, right) = points(f"{GREY}[^>]*miter")
    size = np.array([right[0], top[1]]) - corner
    return [((found - corner) / size * 1.1 - 0.05) for found in points(colour)]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    ledger = new_ledger(
        tmp_path_factory.mktemp("sweep"),
        metric=("crps", "rmse"),
        name=HOSTILE,
        abstain_above=4.0,
        skipped={"gp": "too many rows"},
    )
    rows = held_out_rows(3000, ood=True)
    add_method(ledger, "deep_ensemble_gmm", rows, 40, ("complete", "complete", "complete", "pruned"))
    add_method(ledger, "narrow", held_out_rows(3000, std_factor=0.4, ood=True), floor=4)
    add_method(ledger, "point", rows[["row", "split", "group", "y", "mean", "crps"]], floor=8)
    add_method(ledger, "unbounded", rows.drop(columns="std").assign(lower=-np.inf, upper=np.inf), floor=12)
    add_method(ledger, "broken", states=("failed",), error=HOSTILE)
    importance = {"weak": {"mean": 1.0, "std": 0.5}, HOSTILE: {"mean": 4.0, "std": 0.1}}
    ledger.append("drivers", method="deep_ensemble_gmm", trial=0, drivers=importance)
    labels = pd.Categorical(np.where(rows["y"] > 35, HOSTILE, "calm"))
    write_slices(ledger.folder, pd.DataFrame({HOSTILE: labels}))
    return ledger


@pytest.fixture
def small(tmp_path):
    ledger = new_ledger(tmp_path)
    add_method(ledger, "mve", held_out_rows(40), space={"lr": SPACE["lr"]})
    return ledger


@pytest.fixture(scope="module")
def page(finished):
    return page_of(finished)


def test_the_verdict_and_warnings_come_first_and_every_figure_follows(page):
    assert re.findall('<section id="(.*?)"', page) == [
        *("verdict", "warnings", "leaderboard", "calibration", "predicted-against-observed"),
        *("error-against-fraction-retained", "out-of-distribution", "slices", "features", "search-history"),
        *("hyperparameter-importance", "score-by-hyperparameter", "pareto-front", "failed-trials"),
        "skipped-methods",
    ]
    assert "deep_ensemble_gmm has the best validation crps." in section(page, "verdict")
    assert "under-cover the test rows: narrow 49%" in words(section(page, "warnings"))
    assert "unfinished" not in page


def test_the_page_has_no_script_and_asks_for_nothing_outside(page):
    tags, attributes, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, found: (tags.add(tag), attributes.extend(found))
    parser.feed(page)
    assert not tags & {"script", "link", "img", "image", "iframe", "object"}
    assert not re.search(r"https?:|url\(|@import", page)
    ids = [value for key, value in attributes if key == "id"]
    assert len(ids) == len(set(ids))
    assert {value for key, value in attributes if key in ("href", "src")} <= {f"#{name}" for name in ids}


@pytest.mark.parametrize("anchor", ["predicted-against-observed", "slices", "features", "failed-trials"])
def test_names_and_labels_stay_text(page, anchor):
    assert HOSTILE in words(section(page, anchor))


def test_the_leaderboard_stars_clear_differences_and_bad_coverage(finished, page):
    rows = [words(row) for row in re.findall("<tr.*?</tr>", section(page, "leaderboard"), re.DOTALL)[1:5]]
    assert [row.split()[0] for row in rows] == finished.ranking()
    assert [row.count("*") for row in rows[:3]] == [0, 2, 0]
    versus = build_summary(finished)["methods"]["narrow"]["versus_best"]
    assert "+{difference:.2f} [{low:.2f}, {high:.2f}] (*)".format(**versus) in rows[1]


def test_calibration_curves_show_overconfidence(page):
    part = section(page, "calibration")
    (honest,), (narrow,) = marks(part, "deep_ensemble_gmm", BLUE), marks(part, "narrow", BLUE)
    assert np.abs(honest[:, 1] - honest[:, 0]).max() < 0.05
    expected = 2 * special.ndtr(0.4 * special.ndtri((1 + narrow[5:95, 0]) / 2)) - 1
    np.testing.assert_allclose(narrow[5:95, 1], expected, atol=0.05)
    assert "Not drawn, for want of intervals: point." in part


def test_misses_are_marked_and_infinite_intervals_reach_the_frame(page):
    part = section(page, "predicted-against-observed")
    assert 0.4 < len(marks(part, "narrow", ORANGE)[1]) / 2 / 250 < 0.6
    whiskers, _ = marks(part, "unbounded", BLUE)
    assert (whiskers[::2, 1] < 0).all() and (whiskers[1::2, 1] > 1).all()
    assert len(marks(part, "point", BLUE)) == 1
    assert not re.search(r"\b(nan|inf)\b", page)


def test_the_least_uncertain_rows_are_retained_first():
    errors, std = np.array([4.0, 1.0, 7.0, 1.0]), np.array([3.0, 2.0, 9.0, 1.0])
    np.testing.assert_allclose(retained_rmse(errors, std, np.array([0.01, 0.75, 1])) ** 2, [1, 6, 16.75])


def test_a_wider_spread_on_ood_rows_lies_to_the_right(page):
    part = section(page, "out-of-distribution")
    (inside,), (outside,) = (marks(part, "narrow", colour) for colour in (BLUE, ORANGE))
    assert (outside[:, 0] > inside[:, 0]).all()


def test_importance_finds_what_decides_the_score_and_admits_too_few_trials(finished, page):
    shares = importances(finished.methods["deep_ensemble_gmm"], "crps")
    assert set(shares) == {"lr", "activation", "ensemble_size"}
    assert shares["lr"] > 0.5
    assert re.search("Too few trials.*: narrow, point, unbounded", section(page, "hyperparameter-importance"))


def test_the_ablation_starts_with_the_published_hyperparameter(finished, page):
    part = section(page, "score-by-hyperparameter")
    assert re.findall("<b>(.*?)</b>", part)[:3] == ["ensemble_size", "lr", "activation"]
    trials = finished.methods["deep_ensemble_gmm"].finished
    complete = [trial for trial in trials if trial.state == "complete"]
    off_scale = sorted(complete, key=lambda trial: trial.val["crps"])[-2:]
    sizes = [trial.config["ensemble_size"] for trial in complete if trial not in off_scale]
    assert "off the scale: 2," in part
    np.testing.assert_allclose(5 + 15 * marks(part, "ensemble_size", BLUE)[0][::2, 0], sizes, atol=0.05)


def test_conformal_stack_repeats_and_refit_show_their_figures(tmp_path):
    ledger, rows = new_ledger(tmp_path), held_out_rows(400)
    add_method(ledger, "mve", rows, trials=1)
    ledger.append("method", method="stack", settings={}, space={})
    ledger.append("start", method="stack", trial=0, seed=0, config={"weights": "mve 0.750, der 0.250"})
    ledger.append("finish", method="stack", trial=0, state="complete", val={"crps": 99.0})
    scores = {"test": {"crps": 2.0, "coverage": 0.9}, "before_conformal": {"test": {"coverage": 0.7}}}
    ledger.append("scored", method="mve", trial=0, scores=scores, abstain_above=None)
    for kind, crps in (("repeat", 1.0), ("repeat", 3.0), ("refit", 1.5)):
        scores = {"test": {"crps": crps}}
        ledger.append("retrained", method="mve", trial=0, kind=kind, seed=1, scores=scores, error=None)
    page = page_of(ledger)
    assert "mve 70.0% → 90.0%" in words(section(page, "conformal"))
    assert "mve 0.750 der 0.250" in words(section(page, "stack"))
    assert "mve 2 2.000 ± 1.4" in words(section(page, "repeats"))
    assert re.search("tuned 2.000 .* refit 1.500", words(section(page, "refit")))
    assert "There are no test scores yet for stack." in page


def test_more_rows_do_not_grow_the_page_and_more_methods_fold_away(tmp_path_factory):
    sizes = []
    for rows in (1_000, 20_000):
        ledger = new_ledger(tmp_path_factory.mktemp("rows"), rows)
        add_method(ledger, "mve", held_out_rows(rows))
        sizes.append(len(page_of(ledger)))
    assert sizes[1] < 1.05 * sizes[0] < 80_000
    for number in range(9):
        add_method(ledger, f"method{number}", trials=1, floor=9, space={"lr": SPACE["lr"]})
    shown, folded = section(page_of(ledger), "search-history").split("<details>")
    assert (shown.count("<figure>"), folded.count("<figure>")) == (8, 2)


def test_a_trial_off_the_scale_is_an_arrowhead_with_its_score(small):
    small.append("start", method="mve", trial=3, seed=0, config={"lr": 0.01})
    small.append("finish", method="mve", trial=3, state="complete", val={"crps": 101.0})
    part = section(page_of(small), "search-history")
    assert "off the scale: 1, at 101" in words(part)
    assert len(marks(part, "mve", BLUE)[0]) == 2 * 3
    assert part.count(f"fill: {BLUE}") == 1


@pytest.mark.parametrize(("frozen", "said"), [(None, "cnn + mlp"), ("resnet18", "frozen resnet18 + mlp")])
def test_an_image_sweep_names_the_network_that_it_trained(tmp_path, frozen, said):
    ledger = new_ledger(tmp_path)
    add_method(ledger, "mve", trials=1)
    ledger.data["images"] = {"frozen_backbone": frozen, "split": None}
    assert f"backbone = {said}," in page_of(ledger)


def test_the_calibration_plot_is_a_picture_unless_there_are_no_intervals(finished):
    picture = Image.open(io.BytesIO(calibration_plot(finished, "narrow"))).convert("RGB")
    assert (np.array(picture) == (0x00, 0x72, 0xB2)).all(-1).sum() > 1000
    assert calibration_plot(finished, "point") is None


def test_a_higher_is_better_objective_climbs(tmp_path):
    ledger = new_ledger(tmp_path, metric=("r2",))
    add_method(ledger, "mve", held_out_rows(400), trials=8)
    page = page_of(ledger)
    assert "higher is better" in page
    best_so_far = marks(section(page, "search-history"), "mve", "#1c2530")[0][:, 1]
    assert (np.diff(best_so_far) >= 0).all() and best_so_far[-1] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("values", [[0.0], [5.0, 5.0], [1e-9, 3e-9], [-2e12, 4e12], [1.0, np.inf], [np.nan]])
def test_any_values_get_an_axis_with_distinct_ticks(values):
    labels = list(Axis.around("", values).ticks().values())
    assert len(set(labels)) == len(labels) >= 2


def test_one_test_row_with_a_diverged_prediction_still_gets_a_page(tmp_path):
    ledger = new_ledger(tmp_path, rows=2)
    add_method(ledger, "mve", held_out_rows(2).assign(mean=np.nan, std=np.inf), space={"lr": SPACE["lr"]})
    page = page_of(ledger)
    assert "RMSE -" in section(page, "predicted-against-observed")
    assert not re.search(r"\b(nan|inf)\b", page)


def test_the_page_repeats_exactly_under_a_users_matplotlib_style(small):
    page = page_of(small)
    with matplotlib.rc_context({"savefig.bbox": "tight", "figure.dpi": 300, "text.usetex": True}):
        assert page_of(small) == page


@pytest.mark.parametrize("trials", [0, 2])
def test_the_command_reports_an_unfinished_sweep_and_writes_only_the_page(tmp_path, capsys, trials):
    add_method(new_ledger(tmp_path), "mve", trials=trials)
    events = (tmp_path / "ledger.jsonl").read_bytes()
    report(str(tmp_path))
    assert "There are no test scores yet." in capsys.readouterr().out
    assert "There are no test scores yet." in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ledger.jsonl", "report.html"]
    assert (tmp_path / "ledger.jsonl").read_bytes() == events


def test_the_command_needs_no_lock_no_torch_and_no_ray(small):
    code = (
        "import sys, filelock; from sweep.commands.report import report\n"
        "with filelock.FileLock(sys.argv[1] + '/.lock'): report(sys.argv[1])\n"
        "assert not {'torch', 'ray', 'mlflow', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, small.folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "versus best" in done.stdout


def test_a_wrong_folder_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="not a sweep's folder"):
        report(str(tmp_path / "missing"))
    (tmp_path / "ledger.jsonl").touch()
    with pytest.raises(InputError, match="recorded nothing yet"):
        report(str(tmp_path))
