"""Writes a small workspace of today's format, with one of everything, for later versions to open."""

import json
import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
from pathlib import Path

from card.records import FORMAT
from tests.commands import AS_IN_A_TERMINAL, CARD, eventually

TINY = ["--preset", "smoke", "data.vocab_size=300", "model.width=8", "model.layers=1", "model.context=64"]
UNFINISHED = ["train", "manual", *TINY, "train.steps=600", "--name", "unfinished"]
PASSING = shutil.ignore_patterns(".lock", ".local", ".training", ".stop", "tmp", "manual.txt")


def card(*words):
    return json.loads(subprocess.run([*CARD, *words, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def fill():
    card("run", "manual.txt", *TINY, "--name", "study")
    card("compare", "manual", *TINY, "--objectives", "mdlm,bd3lm,tracformer", "model.width=8", "--name", "rivals")
    with subprocess.Popen([*CARD, *UNFINISHED], **AS_IN_A_TERMINAL) as process:
        eventually(lambda: (log := Path("results/runs/unfinished/metrics.jsonl")).exists() and log.stat().st_size)
        process.send_signal(signal.SIGTERM)
    scores = {
        model: card("eval", model, "manual")["bits_per_byte"] for model in ("best", "study-ar", "rivals-tracformer")
    }
    Path("expected.json").write_text(json.dumps({"bits_per_byte": scores, "front": card("show", "study")["front"]}))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as scratch:
        (made := Path(scratch, "made")).mkdir()
        (made / "manual.txt").write_text(
            "".join(page.read_text() for page in sorted(here.parents[1].glob("docs/*.md")))
        )
        os.chdir(made)
        os.environ["LOGNAME"] = "cardlab"
        fill()
        with tarfile.open(here / f"format-{FORMAT}.tar.xz", "x:xz") as archive:
            archive.add(shutil.copytree(made, Path(scratch, "kept"), ignore=PASSING), ".", filter=anonymous)
