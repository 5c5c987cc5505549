"""The commands and their arguments."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, NoReturn

from card.errors import UserError, nearest
from card.presets import PRESETS
from card.settings import Settings
from flows.ports import LOOPBACK, url_of

_OVERRIDE = re.compile(r"\w[\w.-]*=")


def _percent(text: str) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%|0", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage of 0 or more, such as 1%")
    return float(text.rstrip("%")) / 100


def _positive(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


_TEXT = "files, folders or a glob, or the name of a prepared corpus"
_ARGUMENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "[text]": ("text", {"nargs": "*", "metavar": "TEXT", "help": f"{_TEXT} (default: the built-in text)"}),
    "text": ("text", {"nargs": "+", "metavar": "TEXT", "help": f"{_TEXT}; of a corpus, the test split is used"}),
    "model": ("model", {"metavar": "MODEL", "help": "an alias, a run's name, a folder, or a Hugging Face name"}),
    "folder": ("folder", {"type": Path, "metavar": "FOLDER", "help": "a new folder"}),
    "[models]": (
        "models",
        {"nargs": "*", "metavar": "MODEL", "help": "aliases, runs, folders or hub names (default: best)"},
    ),
    "[study]": ("study", {"nargs": "?", "metavar": "STUDY", "help": "a study's name"}),
    "subject": ("subject", {"metavar": "NAME", "help": "a study, a comparison, an alias, a run or a corpus"}),
    "--space": ("--space", {"help": "all (default), masking, reweighting, decoding, precision, or a YAML file"}),
    "--seeds": ("--seeds", {"type": int, "metavar": "N", "help": "train the finalists with N seeds (default: 1)"}),
    "--from": ("--from", {"dest": "source", "metavar": "STUDY", "help": "start from its settings and fitting trials"}),
    "--storage": ("--storage", {"metavar": "URL", "help": "an Optuna database (default: CARD_OPTUNA_URL, or a file)"}),
    "--min-speed": (
        "--min-speed",
        {"type": _positive, "metavar": "TOKENS/S", "help": "the best quality at this speed"},
    ),
    "--trial": ("--trial", {"type": int, "metavar": "N", "help": "this very trial"}),
    "--any-objective": ("--any-objective", {"action": "store_true", "help": "let the baseline win"}),
    "--allow-repetition": ("--allow-repetition", {"action": "store_true", "help": "let a trial that loops win"}),
    "--rollback": ("--rollback", {"action": "store_true", "help": "go back to the alias's model before this one"}),
    "--export": ("--export", {"type": Path, "action": "append", "default": [], "help": "a .csv or .parquet file"}),
    "--dry-run": ("--dry-run", {"action": "store_true", "help": "only list what would be removed"}),
    "--dry-run train": ("--dry-run", {"action": "store_true", "help": "only print its size, memory and time"}),
    "run": ("run", {"metavar": "RUN", "help": "a finished run's name"}),
    "--model": ("--model", {"help": "search only the decoding settings of this model"}),
    "--name": ("--name", {"help": "the same name continues it (default: a new one)"}),
    "--note": ("--note", {"default": "", "help": "stored with the results"}),
    "--trials": (
        "--trials",
        {"type": int, "metavar": "N", "help": "decoding trials; short trainings if the space searches only those"},
    ),
    "--budget": ("--budget", {"type": _percent, "metavar": "1%", "help": "quality to give up, at most (default: 1%%)"}),
    "--alias": ("--alias", {"default": "best", "help": "default: best"}),
    "--prompt": ("--prompt", {"default": "", "help": "text to continue (default: none)"}),
    "--max-tokens": ("--max-tokens", {"type": int, "default": 128, "metavar": "N", "help": "default: 128"}),
    "--stop": ("--stop", {"action": "append", "default": [], "help": "end before this text; may be repeated"}),
    "--text": (
        "--text",
        {"dest": "gapped", "metavar": "TEXT", "required": True, "help": 'with gaps of so many tokens: "a [[3]] b"'},
    ),
    "--query": (
        "--query",
        {"action": "append", "default": [], "help": "unknown tokens to score: 0.25-0.75, spans:50:0.5 or standard"},
    ),
    "--last-word": ("--last-word", {"action": "store_true", "help": "accuracy on each document's last word (LAMBADA)"}),
    "--metrics": ("--metrics", {"default": "", "metavar": "LIST", "help": "any of bleu,bertscore,mauve"}),
    "--samples": ("--samples", {"type": int, "default": 500, "metavar": "N", "help": "for --metrics (default: 500)"}),
    "--bertscore-model": (
        "--bertscore-model",
        {"default": "FacebookAI/roberta-large", "metavar": "NAME", "help": "default: %(default)s"},
    ),
    "--mauve-model": (
        "--mauve-model",
        {"default": "openai-community/gpt2-large", "metavar": "NAME", "help": "default: %(default)s"},
    ),
    "--objectives": ("--objectives", {"metavar": "LIST", "help": "default: card,ar,mdlm,bd3lm,tracformer"}),
    "--experiment": ("--experiment", {"metavar": "NAME", "help": "a shipped experiment, or a YAML file of contenders"}),
    "--equal": ("--equal", {"choices": ("tokens", "time"), "help": "what every contender gets (default: tokens)"}),
    "--also-on": (
        "--also-on",
        {"action": "append", "default": [], "metavar": "TEXT", "help": "score this text too; may be repeated"},
    ),
    "--seeds each": ("--seeds", {"type": int, "metavar": "N", "help": "train each with N seeds (default: 1)"}),
    "--prompts": ("--prompts", {"metavar": "TEXT", "help": f"{_TEXT} (default: the model's own corpus)"}),
    "--batch-size": ("--batch-size", {"type": int, "default": 1, "metavar": "N", "help": "concurrent requests"}),
    "--seconds": ("--seconds", {"type": _positive, "default": 5.0, "help": "time spent measuring (default: 5)"}),
    "--host key": ("--host", {"default": LOOPBACK, "help": f"default: {LOOPBACK}; others need CARD_API_KEY"}),
    "--host password": (
        "--host",
        {"default": LOOPBACK, "help": f"default: {LOOPBACK}; others need CARD_DASHBOARD_PASSWORD"},
    ),
    "--base-path": ("--base-path", {"default": "", "metavar": "/PATH", "help": "where a proxy puts it"}),
    "--endpoint": (
        "--endpoint",
        {"default": url_of(LOOPBACK, 8000), "metavar": "URL", "help": "of `card serve` (default: %(default)s)"},
    ),
    "--html": (
        "--html",
        {"nargs": "?", "const": "", "metavar": "FILE", "help": "a study's chart as one file (default: STUDY.html)"},
    ),
    "--port 8000": ("--port", {"type": int, "default": 8000, "help": "default: 8000"}),
    "--port 8501": ("--port", {"type": int, "default": 8501, "help": "default: 8501"}),
}


@dataclass(frozen=True)
class Command:
    summary: str
    handler: str
    arguments: tuple[str, ...] = ()
    takes_settings: bool = True


_STUDY = ("[text]", "--space", "--name", "--trials", "--seeds", "--storage", "--note")
_RULE = ("--budget", "--min-speed", "--trial", "--any-objective", "--allow-repetition")
_EXTRAS = ("--query", "--last-word", "--metrics", "--samples", "--bertscore-model", "--mauve-model")
_COMPARISON = ("[text]", "--objectives", "--experiment", "--equal", "--also-on", "--query", "--seeds each")
COMMANDS = {
    "run": Command("prepare, train, sweep and promote", "studies:run", _STUDY),
    "prepare": Command("tokenize, split and version text", "data:prepare", ("[text]",)),
    "train": Command(
        "train one model with Ray Train", "training:train", ("[text]", "--name", "--note", "--dry-run train")
    ),
    "reproduce": Command("train a run again, on its own data", "training:reproduce", ("run", "--name", "--note")),
    "adapt": Command("train a draft head for a model", "training:adapt", ("model", "[text]", "--name", "--note")),
    "sweep": Command("search for speed and quality", "studies:sweep", (*_STUDY, "--model", "--from")),
    "compare": Command("train each objective on one budget", "comparisons:compare", (*_COMPARISON, "--name", "--note")),
    "promote": Command(
        "point an alias at a study's best trial",
        "promotion:promote",
        ("[study]", *_RULE, "--rollback", "--alias"),
        False,
    ),
    "eval": Command("score text in bits per byte", "models:evaluate", ("model", "text", *_EXTRAS)),
    "generate": Command("continue a prompt", "models:generate", ("model", "--prompt", "--max-tokens", "--stop")),
    "infill": Command("fill gaps from both sides", "models:infill", ("model", "--text")),
    "bench": Command("time each decoding mode", "models:bench", ("model", "--prompts", "--batch-size", "--seconds")),
    "export": Command("write a model for transformers", "models:export", ("model", "folder"), False),
    "serve": Command("host models behind OpenAI's API", "servers:serve", ("[models]", "--host key", "--port 8000")),
    "dashboard": Command(
        "chart speed against quality",
        "servers:dashboard",
        ("--host password", "--port 8501", "--base-path", "--endpoint"),
        False,
    ),
    "list": Command("list corpora, runs, studies, comparisons and aliases", "browse:list_all", (), False),
    "show": Command(
        "show a study, a comparison, an alias, a run or a corpus",
        "show:show",
        ("subject", "--export", "--html", "--budget"),
        False,
    ),
    "clean": Command("remove the models that nothing refers to", "browse:clean", ("--dry-run",), False),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    if not argv or argv[0] in ("-h", "--help"):
        print(_overview())
        raise SystemExit(0)
    name, *rest = argv
    if name not in COMMANDS:
        raise UserError(f"There is no command {name!r}, and the command comes first. {nearest(name, COMMANDS)}")
    command = COMMANDS[name]
    parser = _parser(name, command)
    valued = {flag for flag, action in parser._option_string_actions.items() if action.nargs != 0}
    is_override = [
        command.takes_settings and before not in valued and bool(_OVERRIDE.match(word)) and not os.path.exists(word)
        for before, word in zip(["", *rest], rest, strict=False)
    ]
    words = [word for word, skip in zip(rest, is_override, strict=True) if not skip]
    args, unknown = parser.parse_known_intermixed_args(words)
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{_hint(words, unknown, command)}")
    args.handler, args.overrides = command.handler, list(compress(rest, is_override))
    return args


def _hint(words: list[str], unknown: list[str], command: Command) -> str:
    names = {word.partition("=")[0].removeprefix("--").replace("-", "_") for word in unknown if word.startswith("--")}
    keys = [key for key in Settings().flat() if key.partition(".")[2] in names and command.takes_settings]
    if keys:
        return f". Settings are given as {' or '.join(f'{key}=VALUE' for key in keys)}"
    return ". A prompt follows --prompt" * ("--prompt" in command.arguments and "--prompt" not in words and not names)


def _parser(name: str, command: Command) -> _Parser:
    epilog = "Settings follow as key=value, such as train.steps=500; docs/settings.md lists them."
    parser = _Parser(
        f"card {name}", description=command.summary, epilog=epilog * command.takes_settings, allow_abbrev=False
    )
    for key in command.arguments:
        flag, options = _ARGUMENTS[key]
        parser.add_argument(flag, **options)
    if command.takes_settings:
        parser.add_argument("--preset", help=f"{', '.join(PRESETS)} (default: demo, or small with a GPU)")
        parser.add_argument("--config", type=Path, metavar="FILE.yaml", help="settings, nested or by dotted key")
    parser.add_argument("--workspace", type=Path, metavar="FOLDER", help="default: CARD_WORKSPACE, or this folder")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser


def _overview() -> str:
    commands = "\n".join(f"  {name:<11}{command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: card COMMAND [arguments] [key=value ...]\n\n"
        f"Train, sweep, chart and serve CARD language models.\n\n{commands}\n\n"
        "Start with `card run my-text.txt`. `card COMMAND --help` gives a command's arguments."
    )
