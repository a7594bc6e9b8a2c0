"""The HTML report, in Chromium, with clicks and typing."""

import ast
import itertools
import math
import os
import re

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect
from support import realistic
from support.sweeps import run

import procpool_tune as pt
from procpool_tune.cli import main
from procpool_tune.views.report import page as page_module


def report(*folders):
    done = CliRunner().invoke(main, ["report", *map(str, folders)], catch_exceptions=False)
    return done.output.strip()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return realistic.sweep(tmp_path_factory.mktemp("sweep") / "out")


def chart(page, title):
    found = page.locator("main section", has=page.locator("h2", has_text=title)).locator("svg")
    found.evaluate("svg => svg.scrollIntoView({block: 'start'}) || scrollBy(0, -90)")
    return found


def ids(page):
    return list(map(int, page.locator("tbody td:first-child").all_text_contents()))


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_it_says_what_was_learnt_and_no_outlier_flattens_a_chart(results, browse):
    page = browse(report(results.path))
    header = page.inner_text("header")
    assert ast.literal_eval(page.inner_text("pre.best")) == results.best.config
    assert "out_of_memory: all have batch_size >= 256" in header and "data loader" in header
    assert "at step N: all have lr > 0.4" in header and "width is at the top" in header
    curves = chart(page, "Learning curves")
    assert max(map(float, curves.locator("text[text-anchor=end]").all_text_contents())) < 2
    assert page.locator(".legend button").all_inner_texts() == [
        f"● trial {t.id}" for t in results.top(5)
    ]
    assert "0" in chart(page, "against warm").locator("text").all_text_contents()
    assert "died" in chart(page, "against lr").text_content() and "opt[" not in page.inner_text(
        "body"
    )
    page.select_option("#metric", "accuracy")
    assert chart(page, "Learning curves of accuracy").count() == 1


def test_a_row_a_point_a_curve_and_a_brush_each_select_everywhere(results, browse):
    page = browse(report(results.path))
    dead = next(trial for trial in results if trial.status == "failed")
    page.click(f"tbody tr:nth-child({dead.id + 1})")
    details = page.inner_text("#details")
    assert all(part in details for part in (repr(dead.config), "Traceback", "100%|####|\nloaded"))
    assert "10%|#  " not in details
    for title in ("against lr", "Learning curves"):
        page.click(".legend button")
        at = middle(chart(page, title).locator(".focus"))
        page.evaluate("onPick(null)")
        expect(page.locator("#details")).to_be_hidden()
        page.mouse.click(*at)
        assert page.inner_text("#details h2").startswith(f"trial {results.best.id}: completed")
        assert page.inner_text("tr[aria-selected=true] td") == str(results.best.id)
        assert page.locator(".focus").count() > 10
        page.click("#clear")
    box = chart(page, "against batch_size").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.85, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 2, box["y"] + 60, steps=3)
    page.mouse.up()
    assert ids(page) == [trial.id for trial in results if trial.config["batch_size"] == 256]
    assert "CUDA out of memory" in page.inner_text("#details")


def test_the_filter_takes_ids_and_comparisons_and_agrees_with_the_table_after_back(results, browse):
    page = browse(report(results.path))
    wanted = {
        "7": [7],
        "lr > 0.5": [t.id for t in results if t.config["lr"] > 0.5],
        "name = sgd and layers<=1": [
            t.id for t in results if t.config["opt"]["name"] == "sgd" and t.config["layers"] == 1
        ],
        "sigabrt": [t.id for t in results if t.status == "crashed"],
    }
    for text, matching in wanted.items():
        page.fill("#filter", "")
        page.type("#filter", text)
        expect(page.locator("tbody td:first-child")).to_have_text(list(map(str, matching)))
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("#filter"), len(ids(page))) in (("", 50), ("sigabrt", len(matching)))


@pytest.mark.parametrize("width", [1280, 390])
def test_labels_keep_apart_and_the_page_fits_and_follows_dark_mode(results, browse, width):
    page = browse(report(results.path), width, color_scheme="dark", has_touch=width < 400)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 28)"
    boxes = """svg => [...svg.querySelectorAll('text')].map(text => text.getBBox())
        .map(b => [b.x, b.y, b.x + b.width, b.y + b.height])"""
    for svg in page.locator("svg").all():
        labels = svg.evaluate(boxes)
        assert all(
            -1 <= x0 < x1 <= float(svg.get_attribute("width")) + 1 for x0, _, x1, _ in labels
        )
        for a, b in itertools.combinations(labels, 2):
            assert min(a[2], b[2]) <= max(a[0], b[0]) + 1 or min(a[3], b[3]) <= max(a[1], b[1]) + 2
        assert svg.evaluate("svg => getComputedStyle(svg).touchAction") == "auto"
    page.locator("table").evaluate("table => table.parentNode.scrollLeft = 600")
    assert 0 < page.locator("tbody td").first.bounding_box()["x"] < 40


def test_users_text_stays_text(hostile, browse):
    hostile()
    page = browse(report("out"))
    page.click("tbody tr:nth-child(4)")
    assert "</script><img" in page.inner_text("#details") and page.locator("img").count() == 0
    assert "</script><img" in "".join(page.locator("svg text").all_text_contents())
    assert page.evaluate("window.hit") is None
    for _ in range(2):
        page.click("th:nth-child(3)")
    assert ids(page)[:6] == [7, 6, 5, 2, 1, 0]


@pytest.mark.slow
def test_ten_thousand_trials_with_two_objectives_are_all_drawn(browse):
    def train(config):
        if pt.get_context().trial_id == 5:
            os.abort()
        return config["x"] + config["y"], 1 - config["x"] + config["y"]

    space = {"x": pt.uniform(0, 1), "y": pt.uniform(0, 1), "c": pt.choice([{"z": pt.randn()}, 1])}
    results = run(train, space, num_samples=10_000, metric=["a", "b"], path="out")
    page = browse(report("out"))

    def pieces(selector):
        return sum(path.get_attribute("d").count("M") for path in page.locator(selector).all())

    assert (pieces(".attempts"), pieces(".front")) == (10_000, len(results.pareto_front))
    assert len(re.findall("Best [ab] over time", page.inner_text("main"))) == 2
    assert page.inner_text("#range") == "1 to 50 of 10000"


def test_sweeps_are_compared_with_no_best_invented_and_what_is_left_out_is_said(
    results, browse, monkeypatch
):
    monkeypatch.setattr(page_module, "MOST_ROWS", 100)
    run(
        lambda config: {"loss": config["lr"], "time": 1},
        {"lr": pt.uniform(0, 1)},
        num_samples=3,
        path="bare",
    )
    alone = browse(report("bare")).inner_text("body")
    assert "no objective" in alone and "Best" not in alone
    page = browse(report(results.path, "bare"))
    assert "50 trials are left out" in page.inner_text("#left-out")
    page.fill("#filter", "sweep = bare")
    expect(page.locator("tbody td:first-child")).to_have_text(["0", "1", "2"])


def test_none_lists_objects_and_odd_names_can_be_filtered_and_a_cause_selects(browse):
    def train(config):
        assert config["layers"][0] < 3
        return {"val": {"loss": config["layers"][1]}, "a<b": config["layers"][1]}

    layers = [pt.grid_search([1, 2, 3]), pt.grid_search([1, 2])]
    space = {"depth": pt.grid_search([None, 4]), "layers": layers, "clip": math.inf, "f": math.sin}
    results = run(train, space, metric="val/loss")
    page = browse(report(results.path))
    assert "'clip': float('inf'), 'f': <sin>" in page.inner_text("pre.best")
    wanted = {
        "depth = None": lambda t: t.config["depth"] is None,
        "layers.0 = 1 or layers.0 = 3 and depth = 4": lambda t: (
            t.config["layers"][0] == 1 or (t.config["layers"][0], t.config["depth"]) == (3, 4)
        ),
        "val/loss > 1": lambda t: t.metrics.get("a<b") == 2,
        "a<b <= 1": lambda t: t.metrics.get("a<b") == 1,
    }
    shown = page.locator("tbody td:first-child")
    for text, matches in wanted.items():
        page.fill("#filter", text)
        expect(shown).to_have_text([str(t.id) for t in results if matches(t)])
    page.click("#clear")
    page.click("header summary")
    expect(shown).to_have_text([str(t.id) for t in results if t.error])
