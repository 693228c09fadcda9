"""Photographs and tickets, by the commands alone."""

import json
import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_shift as ks
import stand_ins
from stand_ins import tickets, write_pictures

QUICK = ("--holdout", 0, "--epochs", 30, "--learning-rate", 0.05)


@pytest.fixture
def done(command):
    def run(*words):
        outcome = command(*words)
        assert outcome.status == 0, outcome.err
        return outcome

    return run


def test_a_frozen_and_a_fine_tuned_site_merge_and_serve(done):
    stand_ins.for_pictures().save("tiny.keras")
    write_pictures(Path("north"), ["dark", "pale"])
    write_pictures(Path("south"), ["dark", "mid"], 1, "RGB")
    write_pictures(Path("new"), stand_ins.SHADES, 2)
    done("init", "north", "--backbone", Path("tiny.keras").absolute(), "--out", "start.keras")
    Path("tiny.keras").unlink()
    done("train", "north", "--from", "start.keras", *QUICK, "--out", "north.keras")
    done("train", "south", "--from", "start.keras", *QUICK, "--out", "south.keras")
    done("merge", "north.keras", "south.keras", "--out", "base.keras")
    write_pictures(Path("east"), ["dark", "pale"], 3)
    write_pictures(Path("west"), ["dark", "mid"], 4)
    done("train", "east", "--from", "base.keras", *QUICK, "--out", "e.keras")
    done("train", "west", "--from", "base.keras", "--fine-tune", "--holdout", 0, "--out", "w.keras")
    said = done("merge", "e.keras", "w.keras", "--base", "base.keras", "--out", "all.keras").out
    assert "the backbone tiny.keras" in " ".join(said.split())
    assert json.loads(done("evaluate", "all.keras", "new", "--json").out)["accuracy"] > 0.9

    done("predict", "all.keras", "new", "--out", "new.csv")
    done("export", "all.keras", "--out", "served")
    served = tf.saved_model.load("served").signatures["serving_default"]
    answer = served(inputs=tf.constant(ks.data.load("new").x))["probabilities"]
    np.testing.assert_allclose(answer, pd.read_csv("new.csv").filter(like="p_"), atol=1e-3)


def test_the_manuals_commands_run_on_stand_ins(done):
    stand_ins.for_pictures().save("timm.keras")
    stand_ins.for_text().save("sentence-transformers.keras")
    write_pictures(Path("north"), ["dark", "pale"])
    write_pictures(Path("south"), ["dark", "pale"], 1)
    tickets(stand_ins.WORDS, each=60)[["intent", "body"]].to_csv("tickets.csv", index=False)
    page = (Path(__file__).parents[2] / "docs" / "backbones.md").read_text(encoding="utf-8")
    for line in re.findall(
        r"(?m)^keras-shift (.*)", re.sub(r"hf://([\w-]+)/\S+", r"\1.keras", page)
    ):
        words = shlex.split(line, comments=True)
        said = done(*words, *["--holdout", 0] * words[1].endswith("/")).out
        assert ("An audit of" in said) == ("--text" in words) and "no better than" not in said
    served = tf.saved_model.load("served-tickets").signatures["serving_default"]
    assert served(body=tf.constant(["my password locked account"]))["prediction"] == "login"
    assert Path("served-photos/saved_model.pb").is_file()
    assert "1 of text" in done("describe", "tickets.csv", "--text", "body").out


def test_compare_trains_a_head_and_gives_the_commands(done, results, no_figures):
    stand_ins.for_text().save("words.keras")
    tickets(stand_ins.WORDS, each=80).to_csv("desk.csv", index=False)
    data = ("desk.csv", "--target", "intent", "--by", "plan", "--text", "body")
    quick = (
        "--methods",
        "sequential,moments",
        "--seeds",
        3,
        "--epochs",
        5,
        "--learning-rate",
        0.05,
    )
    said = done("compare", *data, "--backbone", "words.keras", *quick, "--out", "found").out
    assert "--text body --backbone words.keras" in said
    scores = {row["method"]: float(row["score"]) for row in results(Path("found"))}
    assert scores["moments"] > 0.9


def test_a_users_network_gets_its_pixels_and_channels(done):
    last = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    own = keras.Sequential([keras.Input((16, 16, 3)), stand_ins.for_pictures(), *last])
    own.save("own.keras")
    write_pictures(Path("scans"), ["dark", "pale"])
    done("init", "scans", "--network", "own.keras", "--out", "start.keras")
    model = ks.TabularModel.load("start.keras")
    expected = model.decode(own(np.full((1, 16, 16, 3), 51.0)))
    np.testing.assert_allclose(model.answer(np.full((1, 8, 8, 1), 0.2)), expected, atol=1e-5)


def test_photographs_and_free_text_get_a_line_that_names_the_flag(command):
    write_pictures(Path("scans"), ["dark", "pale"])
    for side, lines in ((32, 1), (8, 0)):
        said = command("init", "scans", "--image-size", side, "--out", "start.keras").err
        assert said.count("--backbone") == lines
    tickets(["login", "post"]).to_csv("desk.csv", index=False)
    said = command("init", "desk.csv", "--target", "intent", "--out", "start.keras").err
    assert "--text body" in said and "--backbone" in said and "--nominal" not in said


def test_a_score_that_guessing_matches_is_pointed_out(done):
    pd.DataFrame({"u": np.arange(100) % 3, "label": ["no"] * 85 + ["yes"] * 15}).to_csv(
        "a.csv", index=False
    )
    said = done("train", "a.csv", "--epochs", 1, "--out", "a.keras").out
    assert "no better than always answering no, at 85" in " ".join(said.split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train haberman --fine-tune --out a.keras", "--fine-tune is for a model"),
        ("train haberman --from a.keras --text body --out a.keras", "has its own backbone"),
        ("describe haberman --text Age --fragments 2", "not measured in text"),
        ("compare haberman --text body", "go with --backbone"),
        ("compare haberman --backbone a.keras --network 4", "leave --network"),
        ("compare haberman --backbone a.keras --split rotated", "cannot go with"),
    ],
)
def test_flags_that_do_not_go_together(command, words, message):
    outcome = command(*words.split())
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.parametrize("kind", ["pictures", pytest.param("text", marks=pytest.mark.slow)])
def test_compare_fine_tunes(done, kind):
    getattr(stand_ins, f"for_{kind}")().save("tiny.keras")
    if kind == "text":
        tables = [tickets(["billing", other]).assign(site=other) for other in ("login", "post")]
        pd.concat(tables).to_csv("data.csv", index=False)
        data = "data.csv", "--target", "intent", "--text", "body", "--by", "site"
    else:
        write_pictures(Path("data/north"), ["dark", "pale"], each=30)
        data = (write_pictures(Path("data/south"), ["dark", "mid"], 1, each=30).parent,)
    flags = "--backbone tiny.keras --fine-tune --methods moments --seeds 1 --json"
    (found,) = json.loads(done("compare", *data, *flags.split()).out)
    assert found["methods"]["moments"]["score"] > 0.9
    assert (found["settings"]["epochs"], found["settings"]["learning_rate"]) == (3, 1e-4)
