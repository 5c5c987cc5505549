"""The manual lists what the code has."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from card.settings import Settings
from flows.cli.arguments import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def settings_rows(section):
    for spec in fields(Settings.sections()[section]):
        default = "" if spec.default is None else f"`{spec.default}`"
        yield f"| `{section}.{spec.name}` | {default} | {spec.metadata['allowed']} | {spec.metadata['meaning']} |"


@pytest.mark.parametrize("section", Settings.sections())
def test_every_setting_is_listed_as_it_is(section):
    lines = (ROOT / "docs/settings.md").read_text().splitlines()
    assert [line for line in lines if line.startswith(f"| `{section}.")] == list(settings_rows(section))


def test_every_command_is_listed():
    assert set(re.findall(r"^\| `card (\w+)", (ROOT / "docs/commands.md").read_text(), re.M)) == set(COMMANDS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
