"""The dashboard in Chromium, on a real study and a real endpoint."""

import base64
import csv
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

import card
from card.training.metrics_log import Progress
from flows.workspace import Workspace
from flows.workspace.runs import Run
from tests.commands import call, eventually, fetch, free_port, result, serving

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HEALTH = "/_stcore/health"
MARKUP = '=1+1 **bold** <b id="injected">x</b> ![](/injected) <img src="/injected">'
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def root(finished_run, tmp_path_factory):
    """With markup wherever users' text can be."""
    root = shutil.copytree(finished_run.workspace, tmp_path_factory.mktemp("shown") / "workspace")
    quoted = json.dumps(MARKUP)
    for name, old, new in (
        ("study.json", '"note": ""', f'"note": {quoted}'),
        ("trials.jsonl", '"texts": [', f'"texts": [{quoted}, '),
    ):
        path = root / "results/studies/first" / name
        path.write_text(path.read_text().replace(old, new))
    return root


@pytest.fixture(scope="module")
def address(root, compared):
    shutil.copytree(compared.workspace / "results/comparisons", root / "results/comparisons")
    infiller = compared.workspace / "results/runs/five-tracformer/model"
    with (
        serving(["serve", "best", infiller, "--workspace", root], "/health") as (endpoint, _),
        serving(["dashboard", "--workspace", root, "--endpoint", endpoint], HEALTH) as (address, _),
    ):
        yield address


@pytest.fixture
def page(browser):
    page, requested = browser.new_page(viewport={"width": 1400, "height": 1100}), []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: requested.append(request.url))
    yield page
    assert page.locator("#injected, [data-testid=stException]").count() == 0
    assert [url for url in requested if "injected" in url or re.match(r"https?://(?!127\.0\.0\.1)", url)] == []
    page.close()


def test_the_budget_a_click_and_a_reload(address, root, page):
    page.goto(address)
    for budget in "0", "500":
        page.get_by_label("Quality budget (%)", exact=True).fill(budget)
        page.keyboard.press("Enter")
        trial = result("promote", "first", "--budget", f"{budget}%", "--alias", "other", "--workspace", root)["trial"]
        expect(page.get_by_text(f"Within {budget}% of the best quality, choose trial {trial} ")).to_be_visible()
    legend = page.locator(".legendtext", has_text="promoted: other")
    expect(legend).to_have_count(1)
    expect(legend.first).to_be_visible()

    def clicked():
        # While the chart is drawn again, the point has no place.
        if box := page.locator(".scatterlayer .trace").last.locator(".point").first.bounding_box():
            page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.wait_for_timeout(500)
        return re.search(r"point=first%2F(\d+)", page.url)

    number = eventually(clicked, 30)[1]
    for _ in "as clicked", "reloaded":
        expect(page.get_by_text(f"card promote first --trial {number} ")).to_be_visible()
        expect(page.get_by_text("data version: sample/")).to_be_visible()
        expect(page.get_by_text("Within 500% of the best quality")).to_be_visible()
        page.reload()
    expect(page.get_by_text("Within 500% of the best quality")).to_be_visible()
    page.get_by_role("link", name="Parameters").click()
    expect(page).to_have_url(re.compile(r"parameters\?study=first&view="))
    page.go_back()
    expect(page.get_by_text("Within 500% of the best quality")).to_be_visible()
    expect(page.get_by_text(f"card promote first --trial {number} ")).to_be_visible()
    page.get_by_role("tab", name="Samples").click()
    expect(page.get_by_text(MARKUP)).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").last.click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        assert [row["sample"] for row in csv.DictReader(file)] == [f"'{MARKUP}"] * 6


def test_the_playground_generates_and_the_endpoint_page_sees_it(address, finished_run, page):
    page.goto(f"{address}/playground?mode_b=threshold&block_size_b=4&max_steps_b=1&tokens=12&temperature=0")
    page.get_by_label("Prompt").fill(MARKUP)
    page.get_by_role("button", name="Generate").click()
    expect(page.get_by_text("Tokens/pass")).to_have_count(2)
    model = card.load(finished_run.result["model"])
    for side, settings, passes in (0, {"mode": "single"}, 12), (1, {"block_size": 4, "max_steps": 1}, 3):
        text = page.locator(".tokens").nth(side)
        assert text.text_content() == MARKUP + model.generate(MARKUP, 12, temperature=0, **settings).text
        assert len({each.get_attribute("title") for each in text.locator("span").all()}) == passes

    watcher = page.context.browser.new_page()
    watcher.goto(f"{address}/endpoint")
    per_pass = watcher.get_by_test_id("stMetric").filter(has_text="Tokens/pass")
    expect(per_pass).to_contain_text("–")
    page.get_by_role("button", name="Generate").click()
    expect(per_pass).to_contain_text("1.60")
    watcher.close()


def test_the_playground_fills_a_gap(address, compared, page):
    infiller = compared.workspace / "results/runs/five-tracformer/model"
    page.goto(f"{address}/playground?model_b={infiller}&tokens=5&temperature=0")
    page.get_by_label("Text after the gap", exact=True).fill(after := '<b id="injected">')
    page.get_by_role("button", name="Generate").click()
    expect(page.get_by_text("cannot see the right side")).to_be_visible()
    expect(page.get_by_text("Tokens/pass")).to_have_count(1)
    assert page.locator(".tokens").text_content() == card.load(infiller).infill(f"[[5]]{after}", temperature=0).text


def test_a_comparison_is_charted(address, page):
    page.goto(f"{address}/comparisons")
    expect(page.locator(".legendtext")).to_have_text(["card", "ar", "mdlm", "bd3lm", "tracformer"])


def test_a_running_run_appears_and_grows_by_itself(address, root, page):
    page.goto(f"{address}/runs")
    expect(page.locator(".legendtext").first).to_be_visible()
    plan = Run(Workspace(root), "first-ar").plan
    with Run(Workspace(root), "__live__").claimed(replace(plan, study=None)) as run:
        for step in 1, 2:
            run.metrics.append(Progress(step, 9, step, step, 1.0, 1.0))
            expect(page.locator(".scatterlayer").first.locator(".trace").first.locator(".point")).to_have_count(step)
        expect(page.locator(".chain", has_text="__live__")).to_be_visible()


@pytest.mark.parametrize(
    ("path", "charts"), [("studies", 0), ("parameters?view=together", 2), ("parameters?view=masks", 1)]
)
def test_the_other_pages_draw(address, page, path, charts):
    page.goto(f"{address}/{path}")
    expect(page.locator(".js-plotly-plot" if charts else "[data-testid=data-grid-canvas]")).to_have_count(charts or 1)


def test_the_html_page_stands_alone(root, page, tmp_path):
    assert call("show", "first", "--html", tmp_path / "first.html", "--workspace", root)[0] == 0
    page.context.set_offline(True)
    page.goto((tmp_path / "first.html").as_uri())
    expect(page.locator(".legendtext", has_text="autoregressive baseline")).to_be_visible()
    expect(page.get_by_text(MARKUP)).to_have_count(2)


def test_without_a_password_it_is_for_this_machine_alone(address, root, monkeypatch):
    monkeypatch.delenv("CARD_DASHBOARD_PASSWORD", raising=False)
    assert fetch(address, Host="foreign.invalid")[0] == 400
    assert "CARD_DASHBOARD_PASSWORD" in call("dashboard", "--host", "0.0.0.0", "--workspace", root)[2]


# Like most proxies, it puts its own name for the server in Host, and the browser's in X-Forwarded-Host.
PROXY = """
import asyncio, re, sys
async def relay(reader, writer, edit):
    while data := await reader.read(65536):
        writer.write(edit(data))
    writer.close()
def rename(data):
    return re.sub(rb"\\r\\nHost: (\\S+)", rb"\\r\\nHost: inside.invalid\\r\\nX-Forwarded-Host: \\1", data)
async def connect(reader, writer):
    their_reader, their_writer = await asyncio.open_connection("127.0.0.1", sys.argv[2])
    await asyncio.gather(relay(reader, their_writer, rename), relay(their_reader, writer, bytes))
async def main():
    await (await asyncio.start_server(connect, "127.0.0.1", sys.argv[1])).serve_forever()
asyncio.run(main())
"""


def test_a_password_guards_it_behind_a_proxy(root, browser):
    words, environment = (
        ["dashboard", "--workspace", root, "--base-path", "/lab"],
        {"CARD_DASHBOARD_PASSWORD": "sésame:1"},
    )
    with serving(words, f"/lab{HEALTH}", env=os.environ | environment) as (address, _):
        upgrade = {"Upgrade": "websocket", "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "A" * 22 + "=="}
        wrong = {"Authorization": f"Basic {base64.b64encode(b'x:sesame:1').decode()}"}
        for path, headers in ("/lab/", {}), ("/lab/", wrong), ("/lab/media/x", {}), ("/lab/_stcore/stream", upgrade):
            assert fetch(address + path, **headers)[0] in (401, 403)
        outside = free_port()
        with subprocess.Popen([sys.executable, "-c", PROXY, str(outside), address.rpartition(":")[2]]) as proxy:
            try:
                eventually(lambda: fetch(f"http://127.0.0.1:{outside}/lab{HEALTH}")[0] == 200)
                page = browser.new_page(http_credentials={"username": "anyone", "password": "sésame:1"})
                page.goto(f"http://127.0.0.1:{outside}/lab/?budget=3")
                expect(page.get_by_text("Within 3% of the best quality")).to_be_visible()
                page.get_by_role("link", name="Runs").click()
                expect(page.get_by_text("Lineage")).to_be_visible()
                page.close()
            finally:
                proxy.kill()
