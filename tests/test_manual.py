"""The manual's commands and programs work as they are written."""

import json
import re
import shlex
from pathlib import Path

import pytest

from flows.cli.arguments import parse
from flows.config import load_config
from tests.commands import SHORT, call, fetch, result, serving
from tests.models import real_text
from tests.pretrained import save_model
from tests.test_docs import PAGES, ROOT


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    lines = (line for block in blocks(page, "sh|console") for line in block.splitlines())
    found = (re.fullmatch(r"(?:\$ |\w+=\$\(.*?\) )?card (.*)", line) for line in lines)
    return [shlex.split(each[1], comments=True) for each in found if each]


@pytest.mark.parametrize("words", [words for page in PAGES for words in commands(page)], ids=" ".join)
def test_every_command_has_real_arguments_and_settings(words):
    args = parse(words)
    assert len(load_config(getattr(args, "preset", None), None, args.overrides).given) == len(args.overrides)


def test_the_python_of_the_decoding_page(workspace, monkeypatch, capsys):
    monkeypatch.chdir(workspace)
    (program,) = blocks(ROOT / "docs/decoding.md", "python")
    exec(program.replace("runs/first/", "runs/first-ar/"), made := {})
    assert (len(made["replies"]), made["score"].tokens > 0) == (2, True)
    assert made["reply"].text in capsys.readouterr().out


@pytest.mark.usefixtures("shared_ray")
def test_the_three_jobs(tmp_path, monkeypatch, capsys):
    """At the smallest preset, with fewer trials, and with a tiny model in the place of the published one."""
    monkeypatch.chdir(tmp_path)
    records = ({"customer": start % 97, "body": real_text()[start : start + 600]} for start in range(0, 120_000, 600))
    Path("tickets.jsonl").write_text("\n".join(map(json.dumps, records)))
    save_model(Path("HuggingFaceTB/SmolLM2-135M"), "qwen3")
    page = ROOT / "docs/workflow.md"
    for words in commands(page):
        if words[0] == "dashboard":
            with serving(words, "/_stcore/health") as (address, _):
                assert fetch(address)[0] == 200
        elif words[0] == "serve":
            with serving([*words, "decode.compile=false"], "/health") as (address, _):
                capsys.readouterr()
                exec(blocks(page, "python")[0].replace("http://127.0.0.1:8000", address), made := {})
                assert made["chunk"].choices[0].finish_reason in ("length", "stop")
        else:
            starts = words[0] in ("prepare", "adapt") or words[:2] == ["sweep", "tickets"]
            quick = SHORT * starts + ["decode.compile=false"] * (words[0] == "bench")
            status, _, message = call(*words, *quick, *["--trials", 10] * ("--trials" in words))
            assert status == 0, message
    searched = Path("trials.csv").read_text().partition("\n")[0]
    assert all(name in searched for name in ("tail_factor", "decay", "smoothing", "threshold"))
    assert f"choose trial {result('list')['aliases'][0]['trial']} " in Path("support.html").read_text()
