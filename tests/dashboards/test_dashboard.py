import shutil
from importlib.resources import files

import pytest
from playwright.sync_api import expect, sync_playwright
from streamlit.testing.v1 import AppTest

from tests.commands import result, serving

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def page_of(workspace, monkeypatch):
    monkeypatch.setenv("CARD_WORKSPACE", str(workspace))
    page = AppTest.from_file(str(files("dashboards") / "app.py"), default_timeout=60).run()
    assert not page.exception
    return page


def test_an_empty_workspace_says_what_to_run(tmp_path, monkeypatch):
    assert "card run" in page_of(tmp_path, monkeypatch).info[0].value
    assert not list(tmp_path.iterdir())


def test_a_half_written_trial_is_passed_over(workspace, monkeypatch):
    with (workspace / "results/studies/first/trials.jsonl").open("a") as table:
        table.write('{"format": 1, "tri')
    assert len(page_of(workspace, monkeypatch).dataframe[0].value) == 6


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_browser_shows_the_front_and_the_trial_that_promote_picks(workspace):
    with (
        serving(["dashboard", "--workspace", workspace], "/_stcore/health") as (address, _),
        sync_playwright() as driver,
    ):
        page, requested = driver.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(address)
        for budget in "1", "500":
            page.get_by_label("Quality budget (%)", exact=True).fill(budget, timeout=60_000)
            page.keyboard.press("Enter")
            trial = result("promote", "first", "--budget", f"{budget}%", "--workspace", workspace)["trial"]
            expect(page.get_by_text(f"Fastest within {budget}% of the best quality: trial {trial} ")).to_be_visible(
                timeout=60_000
            )
        # Six decoding trials, and the ring around the chosen one.
        expect(page.locator(".scatterlayer .point")).to_have_count(7, timeout=60_000)
        assert [url for url in requested if url.startswith("http") and not url.startswith(address)] == []
