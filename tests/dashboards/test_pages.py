"""Each page's logic on a real study, without a browser."""

import html
import json
import re
import shlex
import shutil
import sys
from dataclasses import replace

import pandas as pd
import pytest
from prometheus_client.samples import Sample
from streamlit.testing.v1 import AppTest

from benchmarks.synthetic import write_runs, write_study
from dashboards.charts.masks import masks_and_weights
from dashboards.charts.parameters import heat_map
from dashboards.traffic import Reading, traffic
from flows import export
from flows.reports.recommendation import recommend
from flows.workspace import Workspace, content_hash
from flows.workspace.runs import Run
from sweeps.selection import Rule, decoded, front
from tests.commands import call, free_port, result, winner_of
from tests.trials import decoding

VIEWS = [
    ("trade_offs", {}),
    ("studies", {}),
    *(("parameters", {"view": view, "aim": aim}) for view in ("each", "together") for aim in ("quality", "speed")),
    ("parameters", {"view": "ended"}),
    ("parameters", {"view": "masks"}),
    ("runs", {}),
]


def script(view):
    from importlib import import_module

    from dashboards import address, records, widgets
    from flows.workspace import Workspace

    shelf = records.Shelf(Workspace.at(None))
    address.begin(view)
    import_module(f"dashboards.views.{view}").show(*[shelf] * (view not in ("playground", "endpoint")))
    widgets.name_damage(shelf.damaged)


@pytest.fixture
def opened(monkeypatch):
    # Streamlit leaves its script as the main module, which any process that is spawned later would run.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])

    def page_of(root, view, /, **query):
        monkeypatch.setenv("CARD_WORKSPACE", str(root))
        page = AppTest.from_function(script, args=(view,), default_timeout=60)
        page.query_params.update(query)
        assert not page.run().exception
        return page

    return page_of


def said(page):
    return html.unescape(" ".join(each.proto.body for each in page.get("html")))


def test_a_comparison_has_its_tables_and_one_chart(compared, opened, tmp_path):
    page = opened(compared.workspace, "comparisons")
    overview, texts, queries, decoders = (each.value for each in page.dataframe)
    assert overview["test bits/byte"][2] == f"≤{compared.result['rows'][2]['bits_per_byte']:.3f}"
    assert (len(texts), len(queries), len(decoders)) == (1, 1, len(compared.result["decoders"]))
    (chart,) = page.get("plotly_chart")
    assert [trace["name"] for trace in json.loads(chart.proto.spec)["data"]] == list(overview["contender"])
    assert "card compare" in opened(tmp_path, "comparisons").info[0].value


def rewrite(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def copy_of_study(workspace, name):
    return shutil.copytree(workspace / "results/studies/first", workspace / "results/studies" / name)


@pytest.mark.parametrize("view", ["trade_offs", "studies", "parameters", "runs"])
def test_an_empty_workspace_says_what_to_run(tmp_path, opened, view):
    assert "card run" in opened(tmp_path, view).info[0].value
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("view", ["playground", "endpoint"])
def test_without_an_endpoint_a_page_says_how_to_start_one(tmp_path, opened, monkeypatch, view):
    monkeypatch.setenv("CARD_ENDPOINT", f"http://127.0.0.1:{(port := free_port())}")
    assert opened(tmp_path, view).code[0].value.startswith(f"card serve --port {port}")


def test_no_page_changes_the_workspace(workspace, opened):
    def state():
        files = sorted(path for path in workspace.rglob("*") if path.is_file())
        return [path.stat().st_mtime_ns for path in files], content_hash(files)

    before = state()
    for view, query in VIEWS:
        opened(workspace, view, **query)
    assert state() == before


@pytest.mark.parametrize("budget", ["0", "1", "7.5", "500"])
def test_the_advice_its_command_and_the_html_page_agree_with_promote(workspace, opened, budget, tmp_path):
    page, here = opened(workspace, "trade_offs", budget=budget), ["--workspace", workspace]
    promoted = result("promote", "first", "--budget", f"{budget}%", *here)["trial"]
    assert f"Within {budget}% of the best quality, choose trial {promoted} " in said(page)
    assert result(*shlex.split(page.code[-1].value)[1:])["trial"] == promoted
    assert call("show", "first", "--html", tmp_path / "page.html", "--budget", f"{budget}%", *here)[0] == 0
    assert f"choose trial {promoted} " in (tmp_path / "page.html").read_text()


def test_the_advice_tells_noise_from_a_difference_and_says_when_the_baseline_wins():
    noisy = [1.0, 1.3, 0.8, 1.1, 1.2]
    assert "(within noise), for 0.5% more" in recommend([decoding(0, 2, 1), decoding(1, 2.01, noisy)], Rule()).sentence
    trials = [decoding(0, 2, 1), decoding(1, 2, 3), decoding(2, 1.99, 2, baseline=True)]
    advice = recommend(trials, Rule())
    assert ("3.00× the bytes/s of trial 0 (beyond noise), at no cost" in advice.sentence, advice.baseline_wins) == (
        True,
        False,
    )
    assert "wins: trial 2" in recommend(trials, Rule(0.001)).baseline_note
    trained_apart = replace(trials[2], outcome=replace(trials[2].decoded, model="other"))
    assert "may win: trial 2" in recommend([*trials[:2], trained_apart], Rule(0.001)).baseline_note
    assert "ties: trial 1" in recommend([decoding(0, 2, 1), decoding(1, 2, noisy, baseline=True)], Rule()).baseline_note


@pytest.mark.parametrize(
    "query",
    [{"budget": "nan"}, {"budget": "-1"}, {"study": "../x"}, {"point": "first/0"}, {"point": "x/y"}, {"colour": "?"}],
    ids=str,
)
def test_a_mangled_link_falls_back_to_the_default_view(finished_run, opened, query):
    assert "Within 1% of" in said(opened(finished_run.workspace, "trade_offs", **query))


def test_only_studies_of_the_same_data_and_hardware_are_overlaid(workspace, opened):
    copy_of_study(workspace, "twin")
    rewrite(copy_of_study(workspace, "elsewhere") / "trials.jsonl", '"hardware": "', '"hardware": "Abacus ')
    rewrite(copy_of_study(workspace, "other") / "study.json", '"corpus_hash": "', '"corpus_hash": "0')
    page = opened(workspace, "trade_offs", study="first", overlay="twin,elsewhere,other", point="twin/4")
    assert re.findall(r"(\w+) is not overlaid: it (\w+ \w+ \w+ \w+)", said(page)) == [
        ("elsewhere", "was timed on Abacus"),
        ("other", "is on another text"),
    ]
    names = {trace["name"] for trace in json.loads(page.get("plotly_chart")[0].proto.spec)["data"]}
    assert names & {"twin", "elsewhere", "other", "promoted: best"} == {"twin", "promoted: best"}
    assert page.code[-1].value.startswith("card promote twin --trial 4")


def test_studies_are_searched_and_marked_provisional(workspace, opened):
    rewrite((cut := copy_of_study(workspace, "cut")) / "study.json", '"note": ""', '"note": "=HYPERLINK(1) Für Q3"')
    (cut / "result.json").unlink()
    table = opened(workspace, "studies").dataframe[0].value
    assert dict(zip(table["study"], table["figures"], strict=True)) == {"first": "final", "cut": "provisional"}
    assert opened(workspace, "studies", search="q3 für").dataframe[0].value["note"].tolist() == [
        "'=HYPERLINK(1) Für Q3"
    ]


def test_damaged_records_are_named_and_skipped(workspace, opened):
    results = workspace / "results"
    (copy_of_study(workspace, "torn") / "study.json").write_text('{"format": 1}')
    (results / "runs/first-ar/run.json").write_bytes(b"\0" * 9)
    (results / "registry.json").write_text("{")
    rewrite(results / "runs/first-ar-head/metrics.jsonl", '"loss"', '"los')
    rewrite(results / "studies/first/trials.jsonl", '{"number": 7,', '{"number": 7,,')
    with (results / "studies/first/trials.jsonl").open("a") as table:
        table.write('{"format": 1, "tri')
    for view, query in VIEWS:
        opened(workspace, view, **query)
    assert len(opened(workspace, "trade_offs").dataframe[0].value) == 5
    named = opened(workspace, "runs").text[0].value
    for words in "torn", "first-ar/run.json", "registry.json", "head/metrics.jsonl", "Line 8 of", "half written":
        assert words in named


def test_runs_show_only_what_differs_their_lineage_and_whether_they_live(workspace, opened):
    winner, reference = winner_of(workspace), Run(Workspace(workspace), "first-ar")
    page = opened(workspace, "runs", runs=f"{winner},first-ar")
    differing = set(page.dataframe[0].value["setting name"])
    assert ("objective.name" in differing, "model.width" in differing) == (True, False)
    links = re.findall(r"<small>(.*?)</small>(.*?)</div>", said(page))
    assert [kind for kind, _ in links[:5]] == ["corpus version", "run", "draft head", "trials", "alias"]
    assert (links[1][1], links[4][1], links[-1]) == (winner, "best", ("trials", "first: 8, 9"))

    def status():
        return opened(workspace, "runs").dataframe[-1].value.set_index("run")["status"]["new"]

    with replace(reference, name="new").claimed(reference.plan):
        assert status() == "running"
    assert status() == "interrupted"


def test_a_large_study_is_thinned_but_keeps_its_front_and_every_cell_of_its_map(tmp_path, opened):
    trials = write_study(Workspace(tmp_path), "large", 1500).trials()
    for view, query in VIEWS[:-1]:
        opened(tmp_path, view, **query)
    page = opened(tmp_path, "trade_offs", colour="objective.tail_factor")
    drawn = set(json.loads(page.get("plotly_chart")[0].proto.spec)["data"][-1]["customdata"])
    assert {f"large/{trial.number}" for trial in front(trials)} < drawn
    assert len(drawn) < len(page.dataframe[0].value) == 1200

    table = pd.DataFrame(export.rows(decoded(trials)))
    (cells,) = heat_map(table, "bits_per_byte").data
    lowest = table[table["objective.tail_factor"] == table["objective.tail_factor"].min()]
    assert cells.z.shape == (8, 10)
    assert cells.z[0, 5] == lowest[lowest["decode.threshold"].between(0.5, 0.6)]["bits_per_byte"].median()


def test_a_long_curve_is_sampled_from_end_to_end(tmp_path):
    write_runs(Workspace(tmp_path), 1, 5000)
    log = Run(Workspace(tmp_path), "run-0").metrics
    steps = [point.step for point in log.sample(100)]
    assert (steps[0], steps[-1], steps == sorted(set(steps)), 95 < len(steps) < 105) == (1, 5000, True, True)
    assert set(log.sample(100)) < set(log.read())


def test_the_picture_weights_the_word_after_a_mask():
    visible, masked = masks_and_weights(list("abcd"), 0.5, tail_factor=1, decay=0.5, smoothing=1).data
    assert (visible.x, visible.y, masked.x, masked.y) == ((0, 1), (1, 1), (2, 3), (1, 0.5))


def test_traffic_is_not_thrown_by_a_replica_that_goes():
    def reading(time, **tokens):
        return Reading(time, [Sample("card_generated_tokens_total", {"replica": k}, v) for k, v in tokens.items()])

    found = traffic(reading(0, a=1000, b=50), reading(2, b=70, c=10))
    assert (found.tokens_per_second, found.first_token_ms) == (15, None)
