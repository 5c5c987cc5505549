"""The files that TEXT means, and the account of what was found in them."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from card.data.reading.documents import Findings
from card.data.reading.files import Listing
from card.data.reading.text_files import unpacked_name
from card.settings import DataSettings
from flows import default_text
from flows.console import say
from flows.workspace import Workspace, corpora
from flows.workspace.provenance import now

_NAMED_SKIPS, _RECORDED_FILES = 10, 10_000


def listing_of(workspace: Workspace, texts: Sequence[str]) -> Listing:
    """Without cardlab's own outputs."""
    outputs = {workspace.runs, workspace.studies, workspace.comparisons, workspace.models, workspace.registry}
    names = {path.name for path in outputs}

    def is_output(path: Path) -> bool:
        if path.suffix == ".dvc" or (path.name in names and path.resolve() in outputs):
            return True
        return path.is_dir() and (
            corpora.is_ours(path) or (path.resolve() == workspace.default_text and default_text.is_default_text(path))
        )

    return Listing(texts, is_output)


def corpus_name(texts: Sequence[str]) -> str:
    """That of the file or folder; for a glob or several files, that of the folder which holds them all."""
    path = Path(os.path.commonpath([Path(text).expanduser().absolute() for text in texts]))
    source = next(each for each in (path, *path.parents) if each.exists()).resolve()
    return (
        re.sub(r"[^\w-]+", "-", source.name if source.is_dir() else unpacked_name(source).stem).strip("-")[:50]
        or "text"
    )


def remarks(findings: Findings, settings: DataSettings, dropped: int = 0) -> list[str]:
    """Each choice that was made for the user."""
    causes, fields = list(findings.skipped.values()), Counter(field for _, field in findings.read.values() if field)
    lines = [f"The text of {count:,} file(s) is in {name!r}." for name, count in fields.items() if not settings.field]
    if dropped:
        lines.append(f"Left out {dropped:,} held-out passage(s) that are also in a group of another split.")
    if causes:
        lines += [f"Skipped {len(causes):,} file(s):", *causes[:_NAMED_SKIPS], *["…"] * (len(causes) > _NAMED_SKIPS)]
    return lines


def tell(lines: list[str]) -> None:
    if lines:
        say(*lines)


def account(texts: Sequence[str], findings: Findings, settings: DataSettings) -> dict[str, Any]:
    read = list(findings.read.items())[:_RECORDED_FILES]
    return {
        "created": now(),
        "text": list(texts),
        "settings": asdict(settings),
        "files_read": len(findings.read),
        "files_skipped": len(findings.skipped),
        "files": [
            {"path": str(path), "bytes": path.stat().st_size, "documents": count, "field": field}
            for path, (count, field) in read
        ],
        "skipped": list(findings.skipped.values())[:_RECORDED_FILES],
    }
