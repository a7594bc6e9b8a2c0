"""The HTML report, in headless Chromium with no network."""

import os

from support.browser import evaluate
from support.processes import python
from support.sweeps import run

import procpool_tune as pt


def report():
    python("-m", "procpool_tune", "report", "out", "-o", "report.html")
    return "report.html"


def test_every_part_is_drawn_and_users_text_stays_text(hostile):
    hostile()
    page = evaluate(
        report(),
        """
        const ids = () => all("tbody tr").map((row) => row.cells[0].textContent).join("");
        const metric = all("th")[2];
        metric.click();
        metric.click();
        const sorted = ids();
        all("#filter")[0].value = "ValueError";
        all("#filter")[0].oninput();
        return {
          titles: all("h2").map((h) => h.textContent), sorted, filtered: ids(),
          undrawn: all(".plot").filter((plot) => !plot.querySelector("svg")).length,
          injected: [window.hit ?? 0, all("img").length],
          autopsy: all("pre")[0].textContent,
          labels: all("svg text").map((label) => label.textContent).join(),
          requests: performance.getEntriesByType("resource").length,
        };
        """,
    )
    for title in (
        "Best value",
        "Learning",
        "Parallel",
        "Importances",
        "against opt.lr",
        "Timeline",
    ):
        assert any(title in shown for shown in page["titles"])
    assert (page["undrawn"], page["injected"], page["requests"]) == (0, [0, 0], 0)
    assert (page["sorted"][:6], page["filtered"]) == ("765210", "3")
    assert "</script><img" in page["autopsy"] and "</script><img" in page["labels"]
    assert "worker recycled" in page["labels"]


def test_ten_thousand_trials_with_two_objectives_stay_usable():
    def train(config):
        if pt.get_context().trial_id == 5:
            os.abort()
        return config["x"] + config["y"], 1 - config["x"] + config["y"]

    space = {"x": pt.uniform(0, 1), "y": pt.uniform(0, 1), "c": pt.choice([{"z": pt.randn()}, 1])}
    run(train, space, num_samples=10_000, metric=["a", "b"], path="out")
    page = evaluate(
        report(),
        """return [all("h2").map((h) => h.textContent).join(), all("#range")[0].textContent,
                   all("*").length];""",
    )
    assert "Pareto front" in page[0] and page[1] == "1 to 50 of 10000" and page[2] < 30_000
