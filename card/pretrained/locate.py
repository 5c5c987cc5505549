"""From a folder or a Hugging Face name to a model folder of our own. Imports no PyTorch until it must convert."""

import hashlib
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

from card.errors import UserError, first_line
from card.models.config import FILE_NAME
from card.records import FORMAT

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?")
_USED_FILES = ("*.json", "*.jinja", "tokenizer.model", "merges.txt", "model*.safetensors")
_IMPORTER = [Path(__file__).with_name(name) for name in ("importer.py", "families.py")]


def is_hub_name(model: str) -> bool:
    """A mistyped path within a folder that exists is not sent to the hub."""
    return bool(_HUB_NAME.fullmatch(model)) and not Path(model.partition("/")[0]).exists()


def is_foreign(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return (
            "format" not in (described := json.loads((folder / FILE_NAME).read_bytes())) and "model_type" in described
        )
    return False


def model_folder(model: str | Path) -> Path:
    """`model` itself if cardlab wrote it; otherwise its converted copy, which is made once."""
    if (folder := Path(model)).is_dir():
        return _converted(folder.resolve(), str(model)) if is_foreign(folder) else folder.resolve()
    if folder.is_file():
        raise UserError(f"{model} is a file. Give the model's folder.")
    if isinstance(model, Path) or not is_hub_name(model):
        raise UserError(
            f"{model} is neither a model folder, such as results/runs/NAME/model, "
            "nor a Hugging Face name, such as owner/model."
        )
    return _from_hub(model)


def is_converted(folder: Path) -> bool:
    return folder.is_relative_to(_conversions())


def _from_hub(model: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    name, _, revision = model.partition("@")

    def snapshot(patterns: list[str], offline: bool = False) -> Path:
        found = snapshot_download(name, revision=revision or None, allow_patterns=patterns, local_files_only=offline)
        return Path(found).resolve()

    with suppress(LocalEntryNotFoundError, ValueError):
        if (known := _place_of(snapshot([FILE_NAME], offline=True))).exists():
            return known
    from card.pretrained.families import read_config

    try:
        # What would be refused is refused before gigabytes are fetched.
        read_config(snapshot([FILE_NAME]), model)
        folder = snapshot([*_USED_FILES])
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{model} is not a folder here, and Hugging Face did not give it: {first_line(error)} "
            "Check the name and the network; a gated model needs HF_TOKEN."
        ) from None
    return _converted(folder, model)


def _converted(source: Path, name: str) -> Path:
    if not (place := _place_of(source)).exists():
        from card.file_locks import exclusive
        from card.pretrained.importer import convert

        place.parent.mkdir(parents=True, exist_ok=True)
        with exclusive(place.parent):
            if not place.exists():
                # These are copies of what the folder held earlier, and whatever a killed conversion left.
                for stale in place.parent.iterdir():
                    shutil.rmtree(stale)
                convert(source, name, place)
    return place


def _place_of(source: Path) -> Path:
    """It changes with the files in `source`, and with the code that converts them."""
    files = sorted(path for pattern in _USED_FILES for path in source.glob(pattern) if path.is_file())
    state = [FORMAT, *((path.name, path.stat().st_size, path.stat().st_ctime_ns) for path in files)]
    return _conversions() / _digest(source) / _digest([state, *(path.read_bytes() for path in _IMPORTER)])


def _conversions() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE).expanduser().resolve() / "cardlab"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
