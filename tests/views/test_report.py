"""The HTML report, in Chromium, with clicks and typing."""

import ast
import itertools
import math
import os
import platform
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from PIL import Image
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
    found = page.locator("main section", has=page.locator("h2", has_text=title))
    found = found.locator(".scroll > svg")
    found.evaluate("svg => { svg.scrollIntoView({block: 'start'}); scrollBy(0, -90) }")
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
    leaders = [f"trial {trial.id}: {trial.metrics['loss']:.6g}" for trial in results.top(5)]
    assert page.locator(".legend").first.locator("button").all_inner_texts() == leaders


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
    boxes = """svg => [...svg.querySelectorAll('text')].map(text => text.getBoundingClientRect())
        .map(b => [b.left - svg.getBoundingClientRect().x, b.top, b.width, b.bottom])
        .map(([x, top, width, bottom]) => [x, top, x + width, bottom])"""
    for svg in page.locator(".scroll > svg").all():
        labels = svg.evaluate(boxes)
        assert all(
            -1 <= x0 < x1 <= float(svg.get_attribute("width")) + 1 for x0, _, x1, _ in labels
        )
        for a, b in itertools.combinations(labels, 2):
            assert min(a[2], b[2]) <= max(a[0], b[0]) + 1 or min(a[3], b[3]) <= max(a[1], b[1]) + 2
        assert svg.evaluate("svg => getComputedStyle(svg).touchAction") == "auto"
    page.locator("#trials table").evaluate("table => table.parentNode.scrollLeft = 600")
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
        page.click("th:nth-child(4)")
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


def test_the_policy_lets_the_page_load_nothing_and_run_only_its_own_script(results):
    policy = re.search('Policy" content="(.*?)"', Path(report(results.path)).read_text())[1]
    assert re.sub("sha256-[^']+", "hash", policy) == (
        "default-src 'none'; script-src 'hash'; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )


def drag(page, svg, start, end):
    """Drag between two points of a chart, each given as shares of its width and height."""
    box = svg.bounding_box()
    for (x, y), then in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)
        then()


def value_ticks(page):
    labels = chart(page, "Learning curves").locator("text[text-anchor=end]")
    return list(map(float, labels.all_text_contents()))


def test_the_best_curves_can_be_fitted_zoomed_and_read(results, page):
    whole, best = value_ticks(page), results.top(5)
    page.click("text=Fit the best")
    assert max(value_ticks(page)) < max(t.history[5]["loss"] for t in best) + 0.01 < max(whole)
    box = chart(page, "Learning curves").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 30, box["y"] + 20)
    lines = [f"trial {trial.id}: {trial.metrics['loss']:.6g} at step 12" for trial in best]
    expect(page.locator("#tip div")).to_contain_text(lines)
    page.click("text=Show all")
    assert value_ticks(page) == whole
    drag(page, chart(page, "Learning curves"), (0.5, 0.6), (0.9, 0.8))
    assert max(value_ticks(page)) - min(value_ticks(page)) < (max(whole) - min(whole)) / 2


def test_the_scale_can_be_logarithmic_or_linear(browse):
    space = {"n": pt.grid_search([1, 4, 16, 64])}
    page = browse(report(run(lambda c: {"loss": c["n"]}, space, metric="loss").path))
    labels = chart(page, "against n").locator("text[text-anchor=end]")
    expect(labels).to_have_text(["0", "20", "40", "60"])
    page.select_option("#scale", "log")
    expect(labels).to_have_text(["1", "10"])


def test_a_link_opens_the_same_view(page):
    def seen():
        controls = [page.input_value(name) for name in ("#filter", "#metric", "#scale")]
        return controls, ids(page), value_ticks(page), page.inner_text("#details h2")

    page.select_option("#metric", "accuracy")
    page.select_option("#scale", "log")
    page.fill("#filter", "layers > 2")
    expect(page.locator("#selected")).to_contain_text("of 150")
    drag(page, chart(page, "Learning curves"), (0.5, 0.1), (0.9, 0.3))
    drag(page, chart(page, "against lr"), (0.5, 0.4), (0.7, 0.4))
    page.keyboard.press("Escape")
    page.click("th:text-is('config/lr'), th:has(:text-is('config/lr'))")
    page.click("tbody tr:nth-child(2)")
    before, link = seen(), page.url
    page.goto("about:blank")
    page.goto(link)
    page.wait_for_selector("body[data-drawn]")
    assert seen() == before and 1 < len(before[1]) < 50


def test_a_malformed_link_opens_the_whole_sweep(page):
    page.goto(page.url + '#zoom=["a"]&trial=["length"]&sort=7&brushes=[&cause=null&metric=no')
    page.reload()
    assert ids(page) == list(range(50))


def test_a_saved_chart_stands_alone_on_white_even_in_dark_mode(results, page):
    page.emulate_media(color_scheme="dark")
    for form in ("SVG", "PNG"):
        with page.expect_download() as download:
            page.click(f"main section >> text={form}")
        download.value.save_as(form)
    source = Path("SVG").read_text()
    texts = {e.text for e in ElementTree.fromstring(source).iterfind(".//{*}text")}
    best = results.best
    assert {"step", "loss", f"trial {best.id}: {best.metrics['loss']:.6g}"} <= texts
    assert "var(" not in source and 'stroke="rgb(28, 84, 216)"' in source
    with Image.open("PNG") as image:
        assert image.width > 2000 and image.getpixel((0, 0)) == (255, 255, 255, 255)
        assert (28, 84, 216, 255) in {colour for _, colour in image.getcolors(10**6)}


def test_nothing_is_cropped_in_print(page):
    page.emulate_media(media="print")
    page.evaluate("document.body.style.width = '700px'")
    edges = "all => all.map(one => one.getBoundingClientRect().right - document.body.offsetLeft)"
    limit = page.locator("body").evaluate_all(edges)[0]
    assert max(page.locator("svg, td").evaluate_all(edges)) <= limit


def test_the_page_shows_what_was_searched_and_what_was_run(page):
    assert page.inner_text("header h1") == "out train"
    page.click("text=What was searched")
    page.click("text=What was run")
    header = page.inner_text("header")
    assert "0.0001 to 1 on a log scale" in header and "16, 32, 64, 128, 256" in header
    assert platform.python_version() in header


def test_a_programs_trial_shows_the_command_that_repeats_it(browse):
    results = run(pt.command("echo loss={n}"), {"n": pt.grid_search([41, 42])}, metric="loss")
    page = browse(report(results.path))
    page.click("tbody tr:nth-child(2)")
    assert re.search("To repeat it by hand.*echo loss=42", page.inner_text("#details"), re.DOTALL)


def test_the_filter_takes_ranges_and_lists(results, page):
    wanted = {
        "lr > 0.1 & layers = 2": lambda c: c["lr"] > 0.1 and c["layers"] == 2,
        "lr > 0.1,layers = 3": lambda c: c["lr"] > 0.1 and c["layers"] == 3,
        "0.01 < lr <= 0.02": lambda c: 0.01 < c["lr"] <= 0.02,
        "0.5 < lr": lambda c: c["lr"] > 0.5,
        "layers in [1, 8], name not in ('sgd')": lambda c: (
            c["layers"] in (1, 8) and c["opt"]["name"] != "sgd"
        ),
    }
    shown = page.locator("tbody td:first-child")
    for text, matches in wanted.items():
        page.fill("#filter", text)
        expect(shown).to_have_text([str(t.id) for t in results if matches(t.config)])
    page.fill("#filter", "3, 9")
    expect(shown).to_have_text(["3", "9"])


def test_the_filter_says_what_it_does_not_understand(page):
    reasons = {
        "rate > 1": "No column is called rate",
        "lr >": "Put one value after lr >",
        "lr > fast": "fast is not a number",
        "lr 0.5": "No trial has the text",
        "lr => 0.5": "Put one value",
        "lr > 0.1 and": "is missing",
        "(lr > 0.1 or layers = 1)": "cannot be grouped",
        "status > 3": "no numbers",
        "front": "no Pareto front",
    }
    for text, reason in reasons.items():
        page.fill("#filter", text)
        expect(page.locator("#selected")).to_contain_text(reason)
        assert len(ids(page)) == 50


def test_a_metric_called_error_and_the_front_can_be_selected(browse):
    def train(config):
        assert config["n"] < 4
        return {"error": config["n"], "cost": [3, 2, 5, 1][config["n"]]}

    page = browse(
        report(run(train, {"n": pt.grid_search(range(5))}, metric=["error", "cost"]).path)
    )
    page.fill("#filter", "error < 2")
    expect(page.locator("tbody td:first-child")).to_have_text(["0", "1"])
    page.click("text=Select the front")
    assert ids(page) == [0, 1, 3]


def test_a_trial_that_the_filter_hides_is_let_go(page):
    page.click("tbody tr:nth-child(1)")
    page.fill("#filter", "5, 6")
    expect(page.locator("#details")).to_be_hidden()


def test_escape_closes_the_panel_and_gives_the_focus_back(page):
    row = page.locator("tbody tr:nth-child(3)")
    row.press("Enter")
    expect(page.locator("#details")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#details")).to_be_hidden()
    expect(row).to_be_focused()


def test_any_trials_config_can_be_copied(results, browse):
    page = browse(report(results.path), permissions=["clipboard-read", "clipboard-write"])
    page.click("tbody tr:nth-child(3)")
    page.click("#details >> text=Copy config")
    expect(page.locator("#toast")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == repr(results[2].config)


def test_the_tables_headings_stay_in_sight(page):
    page.locator("tbody tr").last.scroll_into_view_if_needed()
    expect(page.locator("th").first).to_be_in_viewport()


def test_a_follow_up_is_ranked_with_the_first_sweep_and_not_blamed_for_its_failures(browse):
    def train(config):
        assert config["n"] != 9
        return {"loss": config["n"]}

    run(train, {"n": pt.grid_search([5, 6, 7, 9])}, metric="loss", path="first")
    space = {"n": pt.grid_search([1, 2, 3, 5, 6, 7, 9])}
    second = run(train, space, metric="loss", path="second", learn_from="first")
    page = browse(report("first", "second"))
    assert page.inner_text("#verdict").startswith("Ahead: second. The best loss is 1 (trial")
    assert "against 5 (trial 0) from first" in page.inner_text("#verdict")
    page.fill("#filter", "rank <= 3")
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["second"] * 3)
    page.fill("#filter", "rank > 3")
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["first"] * 3)
    assert [t.status for t in second if t.origin].count("failed") == 1
    page = browse(report("second"))
    assert "3 completed; 4 more were carried over" in page.inner_text("header")
    assert page.locator(".cause").count() == 0 and "failed (carried)" in page.inner_text("tbody")
    assert page.inner_text("#verdict").startswith("Ahead: this sweep.")


def test_a_confirmed_winner_has_both_scores_labelled_and_sorts_first(browse):
    def train(config):
        is_lucky = pt.get_context().trial_id == 0
        return {"loss": 1 if is_lucky else [5, 2, 9][config["n"]]}

    space = {"n": pt.grid_search(range(3))}
    page = browse(report(run(train, space, metric="loss", confirm=pt.Confirm(top=2, seeds=2)).path))
    assert "Best, by its mean with new seeds: loss=2 (trial 1)" in page.inner_text("header")
    assert page.locator("th").all_inner_texts()[3:5] == ["loss (one run)", "config/n"]
    page.click("th:has-text('loss (one run)')")
    assert ids(page)[:3] == [1, 0, 2] and "completed (confirming)" in page.inner_text("tbody")
    page.click("tbody tr:nth-child(2)")
    assert "loss=1 in its first run, and a mean of 5 with" in page.inner_text("#details h2")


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
