"""A study's trials as a table, for a spreadsheet or a notebook."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from card.errors import UserError
from card.records import staged
from sweeps import selection
from sweeps.trial import Decoded, Trial

if TYPE_CHECKING:
    import pandas

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def rows(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    fronts = {t.number for each in selection.hardware_of(trials) for t in selection.front(trials, hardware=each)}
    return [
        {"trial": trial.number, "stage": trial.stage, "state": trial.state, "baseline": trial.baseline}
        | {"front": trial.number in fronts, "error": trial.error, "seconds": trial.seconds, "source": trial.source}
        | trial.settings
        | figures(trial)
        for trial in trials
    ]


def figures(trial: Trial) -> dict[str, Any]:
    if trial.state != "complete":
        return {}
    if not isinstance(found := trial.outcome, Decoded):
        final = trial.final
        parallel = final.parallel.bits_per_byte if final.parallel else None
        return {"bits_per_byte": final.single.bits_per_byte, "parallel_bits_per_byte": parallel}
    own = ("bits_per_byte", "test_bits_per_byte", "bytes_per_second", "tokens_per_second")
    timed = ("tokens_per_forward", "speedup", "raw_tokens_per_second", "hardware", "batch_size")
    sampled = ("entropy", "real_entropy", "repetition", "real_repetition", "loops")
    parts = (found, own), (found.timing, timed), (found.samples, sampled)
    measured = {name: getattr(part, name) for part, names in parts for name in names}
    return measured | {"seeds": len(found.tests), "model": found.model, "sample": found.samples.texts[0]}


def export(trials: Sequence[Trial], path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet") or path.is_dir():
        raise UserError(f"{path} must be a file that ends in .csv or .parquet.")
    if not path.parent.is_dir():
        raise UserError(f"{path.parent} is not a folder. Make it, or export elsewhere.")
    import pandas

    table = pandas.DataFrame(rows(trials))
    with staged(path) as draft:
        if suffix == ".parquet":
            table.to_parquet(draft, index=False)
        else:
            inert(table).to_csv(draft, index=False)


def inert(table: pandas.DataFrame) -> pandas.DataFrame:
    """A spreadsheet would run a sample that begins like a formula."""
    texts = table.select_dtypes(exclude=["number", "bool"])
    return table.assign(**{name: column.map(_inert, na_action="ignore") for name, column in texts.items()})


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
