"""What the files hold, and the split of each passage."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from card.data.pools import Pool, batched
from card.data.reading.documents import Findings
from card.data.reading.files import Listing
from card.data.splits import DROPPED, LONGEST, TEST, TRAIN, VALIDATION, SplitPlan
from card.data.spools import Spool, fill
from card.errors import UserError
from card.settings import DataSettings

_SPOOL_BYTES, _SAMPLED_BLOCK = 2**25, 2**16
Labelled = tuple[Spool, NDArray[Any], NDArray[np.int8]]


class Survey:
    """Reads the files into `scratch`. `content_hash` is of the text and its groups, whatever files they came in."""

    def __init__(self, listing: Listing, settings: DataSettings, scratch: Path, pool: Pool) -> None:
        batches = list(batched(listing.files, lambda path: path.stat().st_size if path.exists() else 0, _SPOOL_BYTES))
        self.spools = [Spool(scratch / f"{number}.text") for number in range(len(batches))]
        files = ({path: path in listing.named for path in batch} for batch in batches)
        tasks = [(spool, own, settings) for spool, own in zip(self.spools, files, strict=True)]
        self.findings = Findings(dict(listing.skipped))
        for found in pool.map(fill, tasks, len(tasks)):
            self.findings.add(found)
        self.findings.require_text(listing.label)
        self.documents = sum(count for count, _ in self.findings.read.values())

        content, ranks = hashlib.sha256(), []
        for spool in self.spools:
            content.update((index := spool.index).tobytes())
            ranks += [int(index["rank"].min()), int(index["rank"].max())] if len(index) else []
        self.content_hash, self._plan = content.hexdigest(), SplitPlan.between(min(ranks), max(ranks))
        self._copies: dict[int, NDArray[np.uint64]] = {}
        if settings.group_field:
            self._copies = {
                TEST: self._keys_in(TEST, (TRAIN, VALIDATION)),
                VALIDATION: self._keys_in(VALIDATION, (TRAIN,)),
            }
        self.bytes, self.dropped = np.zeros(DROPPED + 1, np.int64), 0
        for _, index, splits in self.labelled():
            self.bytes += np.bincount(splits, index["size"], DROPPED + 1).astype(np.int64)
            self.dropped += int((splits == DROPPED).sum())
        if not self.bytes[:DROPPED].all():
            raise UserError(_too_short(settings))

    def labelled(self) -> Iterator[Labelled]:
        """Each spool, its index, and its passages' splits. A held-out copy of another split's passage is dropped."""
        for spool in self.spools:
            splits = self._plan.splits_of((index := spool.index)["rank"])
            for split, keys in self._copies.items():
                splits[(splits == split) & _among(index["key"], keys)] = DROPPED
            yield spool, index, splits

    def training_sample(self, about_bytes: int) -> Iterator[str]:
        """Evenly spread over the training split."""
        stride, before = max(1, round(self.bytes[TRAIN] / about_bytes)), 0
        for spool, index, splits in self.labelled():
            sizes = index["size"].astype(np.int64)
            own, ends = sizes * (splits == TRAIN), sizes.cumsum()
            chosen = (own > 0) & ((before + own.cumsum() - own) // _SAMPLED_BLOCK % stride == 0)
            before += int(own.sum())
            yield from spool.texts((ends - sizes)[chosen], ends[chosen])

    def _keys_in(self, split: int, others: tuple[int, ...]) -> NDArray[np.uint64]:
        """Of the passages of `split` that are also in one of `others`."""
        own = np.unique(np.concatenate([index["key"][splits == split] for _, index, splits in self.labelled()]))
        elsewhere = (index["key"][np.isin(splits, others)] for _, index, splits in self.labelled())
        return np.unique(np.concatenate([keys[_among(keys, own)] for keys in elsewhere]))


def _among(keys: NDArray[np.uint64], ordered: NDArray[np.uint64]) -> NDArray[np.bool_]:
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return ordered.take(ordered.searchsorted(keys), mode="clip") == keys


def _too_short(settings: DataSettings) -> str:
    if settings.group_field:
        return (
            f"The text cannot be split three ways by data.group_field={settings.group_field}: "
            "too few groups have text of their own. Give more groups, or choose another field."
        )
    return (
        f"The text is too short to split three ways: it has too few distinct passages of up to {LONGEST:,} "
        "characters. Give 10 KB or more of varied text."
    )
