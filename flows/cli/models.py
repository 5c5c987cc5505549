"""`card eval`, `card generate`, `card infill`, `card bench` and `card export`."""

from argparse import Namespace
from dataclasses import asdict
from time import perf_counter

import flows.bench
import flows.evaluate
from card import devices, hardware
from card.data.queries import parse_queries
from card.decoding.engine import MAX_BATCH
from card.errors import UserError
from card.language_model import LanguageModel
from card.metrics.likelihood import default_window
from flows.cli.inputs import inputs
from flows.cli.report import Report, at_most, printable, table
from flows.config import Config
from flows.console import say
from flows.evaluate import Extras
from flows.held_out import held_out_tokens
from flows.workspace import Workspace
from flows.workspace.registry import Registry

_EXTRA_LINES = {
    "accuracy": "Last word: {accuracy:.1%} right, of {passages:,} passages.",
    "bleu": "BLEU-4 of {infills:,} infills: {bleu:.2f}.",
    "bertscore": "BERTScore of {infills:,} infills: {bertscore:.4f}.",
    "mauve": "MAUVE of {samples:,} samples: {mauve:.3f}.",
}


def _load(args: Namespace, *used: str) -> tuple[Workspace, Config, LanguageModel]:
    workspace, config = inputs(args, used=("decode", *used))
    decode = config.given_in("decode")
    folder = Registry(workspace).resolve(args.model)
    model = LanguageModel(folder, compile=decode.get("compile"), precision=decode.get("precision"))
    model.settings(**decode)
    return workspace, config, model


def evaluate(args: Namespace) -> Report:
    if args.samples < 1:
        raise UserError(f"--samples is {args.samples}, and must be at least 1.")
    metrics = [name.strip().lower() for name in args.metrics.split(",") if name.strip()]
    extras = Extras(
        parse_queries(args.query), metrics, args.samples, args.last_word, args.bertscore_model, args.mauve_model
    )
    workspace, config, model = _load(args, "data", "model.context")
    decode, context = config.given_in("decode"), model.config.architecture.context
    settings = model.settings(**decode)
    if (window := config.given.get("model.context") or default_window(context, settings)) > context:
        raise UserError(f"model.context is {window:,}, and this model takes at most {context:,}.")
    tokens = held_out_tokens(workspace, args.text, config, model.tokenizer)
    found = flows.evaluate.evaluate(model, tokens, decode, window, extras)
    sign = at_most(found["bound"])
    lines = [
        f"{sign}{found['bits_per_byte']:.4f} bits/byte, perplexity {sign}{found['perplexity']:.2f}, over "
        f"{found['tokens']:,} tokens in {settings.mode} mode ({found['precision']}, windows of {window:,}).",
        *["These are bounds. decode.mode=single gives that decoder's exact likelihood, slowly."] * found["bound"],
        *(layout.format(**found) for key, layout in _EXTRA_LINES.items() if key in found),
    ]
    if answers := found.get("queries"):
        rows = [
            [
                each["query"],
                f"{each['tokens']:,}",
                f"{sign}{each['perplexity']:.2f}",
                f"{sign}{each['bits_per_byte']:.4f}",
            ]
            for each in answers
        ]
        lines += ["", table(["query", "unknown tokens", "perplexity", "bits/byte"], rows, 1)]
        if not found["sees_right_side"]:
            beyond = ", beyond the gap's own block" * model.config.architecture.denoises
            lines.append(f"This model does not see the text after a gap{beyond}.")
    return Report(found, "\n".join(lines))


def infill(args: Namespace) -> Report:
    _, config, model = _load(args)
    with devices.working(model.engine.kernels.device):
        filled = model.infill(args.gapped, **config.given_in("decode"))
    return Report(asdict(filled), printable(filled.text) if args.stdout.isatty() else filled.text)


def generate(args: Namespace) -> Report:
    _, config, model = _load(args)
    decode = config.given_in("decode")
    sequence = model.sequence(args.prompt, args.max_tokens, args.stop, **decode)
    with devices.working(model.engine.kernels.device):
        model.generate(max_tokens=4, **decode)  # The first passes allocate; `seconds` leaves that out.
        pieces, started = [], perf_counter()
        for piece in model.pieces(sequence):
            pieces.append(piece)
            if not args.json:
                print(printable(piece) if args.stdout.isatty() else piece, end="", file=args.stdout, flush=True)
        seconds, tokens = perf_counter() - started, len(sequence.generated)
    if sequence.finish_reason == "length" and tokens < args.max_tokens:
        say(f"\nStopped after {tokens} tokens: the model's context of {model.config.architecture.context} is full.")
    fields = {"text": "".join(pieces), "tokens": tokens, "forwards": sequence.forwards, "seconds": seconds}
    return Report(fields | {"finish_reason": sequence.finish_reason}, "")


def bench(args: Namespace) -> Report:
    if not 1 <= args.batch_size <= MAX_BATCH:
        raise UserError(f"--batch-size is {args.batch_size}, and must be from 1 to {MAX_BATCH}.")
    workspace, config, model = _load(args, "data")
    text = args.prompts or Registry(workspace).corpus_of(args.model)
    if text is None:
        say("This workspace does not know the model's corpus, so prompts come from the default text. See --prompts.")
    tokens = held_out_tokens(workspace, [] if text is None else [text], config, model.tokenizer)
    kernels, decode = model.engine.kernels, config.given_in("decode")
    rows = flows.bench.bench(model, tokens, decode, args.seconds, args.batch_size)
    headers = [
        "mode",
        "bits/byte",
        "tokens/s",
        "bytes/s",
        "tokens/forward",
        "first token",
        "speed-up (quartiles)",
        "acceptance by depth",
    ]
    layouts = [
        "{mode}",
        "{sign}{bits_per_byte:.3f}",
        "{tokens_per_second:,.0f}",
        "{bytes_per_second:,.0f}",
        "{tokens_per_forward:.2f}",
        "{milliseconds:.2f} ms",
        "{speedup:.2f}× ({speedup_quartiles[0]:.2f}–{speedup_quartiles[1]:.2f})",
    ]
    cells = [
        [
            *(
                layout.format(**row, sign=at_most(row["bound"]), milliseconds=1000 * row["first_token_seconds"])
                for layout in layouts
            ),
            " ".join(f"{share:.2f}" for share in row["acceptance"]),
        ]
        for row in rows
    ]
    machine, temperature = hardware.describe(kernels.device), model.settings(**decode).temperature
    rounds = len(rows[0]["speedups"])
    caption = (
        f"{machine}; {kernels.precision}, batch size {args.batch_size}, temperature {temperature:g}, {rounds} rounds."
    )
    fields = {"rows": rows, "hardware": machine, "compiled": kernels.compiled, "precision": kernels.precision}
    return Report(fields, f"{table(headers, cells, 1)}\n{caption}")


def export(args: Namespace) -> Report:
    from card.pretrained.exporter import export

    folder = args.folder.resolve()
    loader = export(Registry(Workspace.at(args.workspace)).resolve(args.model), folder)
    return Report({"model": str(folder), "class": loader}, f"Wrote {folder}, which transformers loads as {loader}.")
