"""Training logs, as tools write them."""

import contextlib

import pytest

import bib_jax as bib
from tests.helpers import real_data

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error")]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "log.csv").write_text(text)
        return bib.read_curve(tmp_path / "log.csv", **options)

    return read


@pytest.mark.parametrize(
    ("name", "options", "warning", "alpha"),
    [
        ("long_table.csv", {"x": "step", "y": "value", "where": {"key": "val_loss"}}, None, 0.5),
        ("second_header.csv", {"x": "step", "y": "train_loss"}, None, 0.5),
        ("repeated_header.csv", {}, None, 0.5),
        ("missing_values.csv", {"x": "epoch", "y": "val_loss"}, "left out rows", 0.3),
        ("counted_from_zero.csv", {}, None, 0.5),
        ("json_lists.json", {"y": "val_loss"}, None, 0.6),
        ("cut_log.jsonl", {}, "line 13, which was cut off", 0.5),
        ("series_index.csv", {}, None, 0.5),
        ("counted_from_zero.csv", {"x_offset": 1}, None, 0.5),
        ("unnamed_index.csv", {"x": "column 1", "y": "loss", "x_offset": 1}, None, 0.5),
        ("trainer_state.json", {"x": "step", "y": "eval_loss"}, "left out rows", 0.5),
    ],
)
def test_sample_logs(name, options, warning, alpha):
    path = real_data(f"logs/{name}")
    with pytest.warns(UserWarning, match=warning) if warning else contextlib.nullcontext():
        curve = bib.read_curve(path, **options)
    assert bib.fit_profile(curve.x, curve.y).alpha == pytest.approx(alpha, abs=0.01)


@pytest.mark.parametrize(
    "text",
    [
        "Wall time,Step,Value\n1700000000.5,10,0.5\n1700000009.5,20,0.25",
        '"Step","a - loss","a - loss__MIN","a - loss__MAX"\n"10",".5",".5",".5"\n"20",".25",".25",".25"',
        "```csv\nn,loss\n10,0.5\n20,0.25\n```",
        "epoch,run - _step,run - _step__MIN,run - loss,run - loss__MAX\n10,7,7,0.5,0.5\n20,9,9,0.25,0.25",
        "Unnamed: 0,loss,n\n0,0.5,10\n1,0.25,20",
    ],
)
def test_an_export_needs_no_options(read, text):
    curve = read(text)
    assert (curve.x.tolist(), curve.y.tolist()) == ([10, 20], [0.5, 0.25])


@pytest.mark.parametrize(
    "text",
    [",loss,accuracy\n0,0.9,0.1\n1,0.5,0.6", ",a,b\n0,0.9,0.8\n1,0.5,0.6", "loss,val_loss\n.9,.8\n.5,.6"],
)
def test_one_metric_is_not_fitted_against_another(read, text):
    with pytest.raises(ValueError, match="with --x and the error with --y"):
        read(text)


@pytest.mark.parametrize(
    ("column", "kinds"), [("tag", "ab"), ("name", ["loss", "acc"]), ("set", ["val", "train"])]
)
def test_a_long_table_is_refused_until_one_measurement_is_chosen(read, column, kinds):
    text = f"{column},step,value\n" + "".join(
        f"{kinds[step % 2]},{step},0.{9 - step}\n" for step in range(1, 7)
    )
    with pytest.raises(ValueError, match=f"mixes several measurements: '{column}'"):
        read(text)
    assert read(text, where={column: kinds[0]}).x.tolist() == [2, 4, 6]
    with pytest.raises(ValueError, match=f"no row where '{column}' is 'c'; its values are '{kinds[1]}'"):
        read(text, where={column: "c"})


def test_seeds_are_averaged_in_silence_and_models_refused(read):
    rows = "".join(f"{group},{step},0.{9 - step}\n" for group in ("0.10", "2") for step in range(1, 5))
    assert len(read(f"seed,n,loss\n{rows}", x="n", y="loss").x) == 8
    with pytest.raises(ValueError, match=r"mixes several models: 'lr' .* --where lr="):
        read(f"lr,n,loss\n{rows}", x="n", y="loss")
    assert len(read(f"lr,n,loss\n{rows}", x="n", y="loss", where={"lr": "1e-1"}).x) == 4


@pytest.mark.parametrize("text", ["n,eval/top1Accuracy\n1,75", "n,val_acc\n1,0.75", "key,n,value\nf1,1,0.75"])
def test_an_accuracy_is_not_silently_taken_for_a_loss(read, text):
    with pytest.warns(UserWarning, match="by its name, so high is good"):
        assert read(text).y.tolist() == [0.25]
    assert read(text, measure="loss").y[0] in (75, 0.75)


@pytest.mark.parametrize("name", ["1 - accuracy", "accuracy_error", "accumulated"])
def test_a_loss_is_not_taken_for_an_accuracy(read, name):
    assert read(f"n,{name}\n1,0.75").y.tolist() == [0.75]
