"""The dashboard on a large synthetic workspace in Chromium, beside optuna-dashboard, which must be installed."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks import synthetic
from benchmarks.servers import CARD, running
from benchmarks.tables import header, row, spread
from flows.workspace import Workspace
from flows.workspace.studies import Study
from sweeps.optuna_records import as_optuna, new_study, open_storage
from sweeps.trial import DECODING, TRAINING

_PATIENCE_MS = 180_000
# A page has been drawn when its script has ended and it has this many charts and tables.
_PAGES = {"": (1, 1), "studies": (0, 1), "parameters": (8, 0), "parameters?view=together": (3, 0), "runs": (2, 2)}
_DRAWN = """([charts, tables, words]) =>
    document.querySelectorAll('.js-plotly-plot .main-svg:first-child').length >= charts
    && document.querySelectorAll('[data-testid=data-grid-canvas]').length >= tables
    && !document.querySelector('[data-test-script-state=running], [data-test-script-state=rerunRequested]')
    && document.body.textContent.includes(words)"""


def seconds_until(page: Page, action: Callable[[], object], charts: int, tables: int, words: str = "") -> float:
    started = perf_counter()
    action()
    page.wait_for_function(_DRAWN, arg=[charts, tables, words], polling=50, timeout=_PATIENCE_MS)
    page.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return perf_counter() - started


def report(name: str, seconds: list[float]) -> None:
    row(name, f"{seconds[0]:.2f}", spread(seconds[1:], ".2f"))


def type_budget(page: Page, budget: int) -> None:
    page.get_by_label("Quality budget (%)", exact=True).fill(str(budget))
    page.keyboard.press("Enter")


def time_ours(browser: Browser, workspace: Workspace, rounds: int) -> None:
    with running([*CARD, "dashboard", "--workspace", str(workspace.root)], "/_stcore/health") as address:
        page = browser.new_page(viewport={"width": 1400, "height": 1600})
        for path, counts in _PAGES.items():
            visit = partial(page.goto, f"{address}/{path}", wait_until="commit")
            report(f"/{path}", [seconds_until(page, visit, *counts) for _ in range(1 + rounds)])

        def clicks(labels: dict[str, str], counts: tuple[int, int]) -> list[float]:
            turns = [*labels.items()] * rounds
            return [
                seconds_until(page, page.get_by_role("radio", name=label).click, *counts, words)
                for label, words in turns[: 1 + rounds]
            ]

        report("Runs: the axis", clicks({"Tokens": "Tokens trained on", "Step": "Optimizer steps"}, _PAGES["runs"]))
        seconds_until(page, partial(page.goto, f"{address}/parameters"), *_PAGES["parameters"])
        aims = {"Speed": "Bytes per second(higher", "Quality": "Bits per byte(lower"}
        report("Parameters: the goal", clicks(aims, _PAGES["parameters"]))
        seconds_until(page, partial(page.goto, address), *_PAGES[""])
        budgets = range(5, 5 * rounds + 10, 5)
        report(
            "The budget", [seconds_until(page, partial(type_budget, page, n), 1, 1, f"Within {n}%") for n in budgets]
        )
        page.close()


def time_optuna(browser: Browser, study: Study, rounds: int) -> None:
    storage, trials = open_storage(None, study.optuna_file), study.trials()
    for stage in DECODING, TRAINING:
        space = study.space.of_stage(stage)
        new_study(stage, storage, stage).add_trials(as_optuna(trial, space) for trial in trials if trial.stage == stage)
    command = [
        sys.executable,
        "-c",
        "from optuna_dashboard._cli import main; main()",
        str(study.optuna_file),
        "--quiet",
    ]
    with running(command, "/api/studies") as address:
        page = browser.new_page(viewport={"width": 1400, "height": 1600})
        for name, path in {"history and front": "", "analytics": "/analytics"}.items():
            visit = partial(page.goto, f"{address}/dashboard/studies/0{path}", wait_until="commit")
            report(
                f"optuna-dashboard, {name}",
                [seconds_until(page, partial(_until_points, page, visit), 1, 0) for _ in range(3)],
            )
        page.close()


def _until_points(page: Page, visit: Callable[[], object]) -> None:
    """It draws empty charts while its trials load. The wait ends with its first chart that has data."""
    visit()
    has_data = (
        "[...document.querySelectorAll('.js-plotly-plot')].some(plot => plot.data?.some(each => each.x?.length > 100))"
    )
    page.wait_for_function(has_data, polling=50, timeout=_PATIENCE_MS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--steps", type=int, default=100_000, help="of each run, whose metrics take 160 bytes a step")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        large = synthetic.write_study(workspace := Workspace(Path(folder)), "large", args.trials)
        synthetic.write_runs(workspace, args.runs, args.steps)
        chromium = driver.chromium.launch(executable_path=shutil.which("chromium"))
        header("Page or control", "First time, s", "Again, s")
        time_ours(chromium, workspace, args.rounds)
        time_optuna(chromium, large, args.rounds)
