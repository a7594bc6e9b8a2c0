"""The HTML report, in Chromium, with clicks and typing."""

import ast
import itertools
import math
import os
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect
from support import realistic
from support.sweeps import run

import procpool_tune as pt
from procpool_tune.cli import main
from procpool_tune.views.report import contents
from procpool_tune.views.report.page import link_modules

pytestmark = pytest.mark.needs_extras


def report(*folders):
    done = CliRunner().invoke(main, ["report", *map(str, folders)], catch_exceptions=False)
    return done.output.strip()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return realistic.sweep(tmp_path_factory.mktemp("sweep") / "out")


@pytest.fixture
def page(results, browse):
    """The report of a realistic sweep, open in a browser."""
    return browse(report(results.path))


def chart(page, title):
    """Scroll to the chart with that title, clear of the sticky toolbar, and return its SVG."""
    found = page.locator("main section", has=page.locator("h2", has_text=title)).locator("svg")
    found.evaluate("svg => svg.scrollIntoView({block: 'start'}) || scrollBy(0, -90)")
    return found


def ids(page):
    """Return the ids of the trials on the table's present page."""
    return list(map(int, page.locator("tbody td:first-child").all_text_contents()))


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_the_header_has_the_best_config_and_what_was_learnt(results, page):
    header = page.inner_text("header")
    assert ast.literal_eval(page.inner_text("pre.best")) == results.best.config
    assert "out_of_memory (GPU): all have batch_size >= 256" in header and "data loader" in header
    assert "at step N: all have lr > 0.4" in header and "width is at the top" in header


def test_learning_curves_name_the_leaders_and_no_outlier_flattens_them(results, page):
    curves = chart(page, "Learning curves")
    assert max(map(float, curves.locator("text[text-anchor=end]").all_text_contents())) < 2
    leaders = [f"● trial {trial.id}" for trial in results.top(5)]
    assert page.locator(".legend button").all_inner_texts() == leaders


def test_each_parameter_has_a_chart_under_its_name_in_the_config(page):
    assert "0" in chart(page, "against warm").locator("text").all_text_contents()
    assert "died" in chart(page, "against lr").text_content()
    assert "opt[" not in page.inner_text("body")


def test_another_metric_can_be_charted(page):
    page.select_option("#metric", "accuracy")
    assert chart(page, "Learning curves of accuracy").count() == 1


def test_a_click_on_a_row_shows_its_config_error_and_log(results, page):
    failed = next(trial for trial in results if trial.status == "failed")
    page.click(f"tbody tr:nth-child({failed.id + 1})")
    details = page.inner_text("#details")
    assert all(part in details for part in (repr(failed.config), "Traceback", "100%|####|\nloaded"))
    assert "10%|#  " not in details


@pytest.mark.parametrize("title", ["against lr", "Learning curves"])
def test_a_click_on_a_point_or_a_curve_selects_its_trial_everywhere(results, page, title):
    # The legend's first button rings the best trial, which shows where to click.
    page.click(".legend button")
    at = middle(chart(page, title).locator(".focus"))
    page.locator("#clear").dispatch_event("click")
    expect(page.locator("#details")).to_be_hidden()
    page.mouse.click(*at)
    assert page.inner_text("#details h2").startswith(f"trial {results.best.id}: completed")
    assert page.inner_text("tr[aria-selected=true] td") == str(results.best.id)
    assert page.locator(".focus").count() > 10


def test_a_drag_across_a_chart_selects_the_trials_in_that_span(results, page):
    box = chart(page, "against batch_size").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.85, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 2, box["y"] + 60, steps=3)
    page.mouse.up()
    assert ids(page) == [trial.id for trial in results if trial.config["batch_size"] == 256]
    assert "CUDA out of memory" in page.inner_text("#details")


def test_a_click_on_a_cause_of_failure_selects_its_trials(results, page):
    page.click("summary:has-text('out_of_memory (GPU)')")
    assert ids(page) == [trial.id for trial in results if trial.status == "out_of_memory"]


def test_the_table_shows_fifty_trials_at_a_time(page):
    page.click("#next")
    assert ids(page) == list(range(50, 100))
    page.click("#previous")
    assert ids(page) == list(range(50))


def test_the_filter_takes_an_id_comparisons_or_any_text(results, page):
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


def test_the_filter_and_the_table_agree_after_going_back(page):
    page.fill("#filter", "7")
    expect(page.locator("tbody td:first-child")).to_have_text(["7"])
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("#filter"), len(ids(page))) in (("", 50), ("7", 1))


@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_fits_its_window_and_labels_keep_apart(results, browse, width):
    page = browse(report(results.path), width, has_touch=width < 400)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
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


def test_the_page_follows_dark_mode(page):
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 28)"


def test_users_text_stays_text(hostile, browse):
    hostile()
    page = browse(report("out"))
    page.click("tbody tr:nth-child(4)")
    assert "</script><img" in page.inner_text("#details") and page.locator("img").count() == 0
    assert "</script><img" in "".join(page.locator("svg text").all_text_contents())
    assert page.evaluate("window.hit") is None


def test_two_clicks_on_a_heading_sort_its_numbers_in_descending_order(hostile, browse):
    hostile()
    page = browse(report("out"))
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


@pytest.fixture
def bare():
    """The folder of a sweep with two metrics and no objective."""
    space = {"lr": pt.uniform(0, 1)}
    return run(lambda c: {"loss": c["lr"], "time": 1}, space, num_samples=3, path="bare").path


def test_a_sweep_with_no_objective_has_no_best(bare, browse):
    text = browse(report(bare)).inner_text("body")
    assert "no objective" in text and "Best" not in text


def test_compared_sweeps_can_be_filtered_by_folder(results, bare, browse):
    page = browse(report(results.path, bare))
    page.fill("#filter", "sweep = bare")
    expect(page.locator("tbody td:first-child")).to_have_text(["0", "1", "2"])


def test_the_page_says_how_many_trials_it_leaves_out(results, browse, monkeypatch):
    monkeypatch.setattr(contents, "MOST_ROWS", 100)
    assert "50 trials are left out" in browse(report(results.path)).inner_text("#left-out")


def test_none_lists_objects_and_odd_names_can_be_pasted_and_filtered(browse):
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


def test_the_policy_lets_the_page_load_nothing(results):
    policy = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'"
    assert f'content="{policy}"' in Path(report(results.path)).read_text()


def test_linked_modules_run_after_their_imports_and_keep_their_other_names_private(browse):
    script = link_modules(
        {
            "a.js": 'import {\n  twice,\n} from "./b.js";\nconst factor = 21;\n'
            "document.body.dataset.drawn = document.body.textContent = twice(factor);",
            "b.js": "const factor = 2;\nexport function twice(x) { return factor * x; }",
        }
    )
    Path("page.html").write_text(f'<body><script type="module">{script}</script>')
    assert browse("page.html").inner_text("body") == "42"


@pytest.mark.parametrize(
    "statement", ["export let n;", "export default 1;", 'import * as b from "./b.js";']
)
def test_a_form_of_import_or_export_that_cannot_be_linked_is_refused(statement):
    with pytest.raises(ValueError, match="a.js has a statement that cannot be linked"):
        link_modules({"a.js": statement, "b.js": ""})
