"""Preparation's second pass: from a survey's spools to a corpus's tokenizer and shards."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from card.data.bulk import dtype_for, token_stream
from card.data.corpus import RECORD, Corpus, identifying, sampled_bytes
from card.data.pools import Pool
from card.data.splits import SPLITS
from card.data.spools import Spool
from card.data.survey import Survey
from card.data.tokenizer import Tokenizer
from card.records import write_record
from card.settings import DataSettings

_TASK_BYTES = 2**22
# Up to here the tokenizer's own threads finish before processes would have started.
_FEW_BYTES = 2**24


def write_corpus(folder: Path, survey: Survey, settings: DataSettings, pool: Pool) -> Corpus:
    """The same text and settings give the same bytes, however the work is shared out."""
    folder.mkdir()
    tokenizer = Tokenizer.build(settings, survey.training_sample(sampled_bytes(settings)))
    tokenizer.save(folder)
    stored, total = (folder, tokenizer.start, tokenizer.hash), int(survey.bytes.sum())
    tasks = ((stored, *stretches) for stretches in _stretches(survey))
    counts = dict.fromkeys(SPLITS, 0)
    with ExitStack() as stack:
        shards = [stack.enter_context((folder / f"{split}.bin").open("wb")) for split in SPLITS]
        for parts in pool.map(_tokenized, tasks, math.ceil(total / _TASK_BYTES) if total > _FEW_BYTES else 1):
            for split, shard, tokens in zip(SPLITS, shards, parts, strict=True):
                shard.write(tokens.data)
                counts[split] += len(tokens)
    record = {
        "settings": identifying(settings),
        "content_hash": survey.content_hash,
        "documents": survey.documents,
        "tokens": counts,
        "dtype": dtype_for(tokenizer),
        "start_token": tokenizer.start,
        "tokenizer_hash": tokenizer.hash,
    }
    write_record(folder / RECORD, record)
    return Corpus(folder)


def _stretches(survey: Survey) -> Iterator[tuple[Spool, NDArray[Any], NDArray[Any], NDArray[Any]]]:
    """A task's worth at a time: the starts, ends and splits of runs of neighbouring passages that share a split."""
    for spool, index, splits in survey.labelled():
        firsts = np.flatnonzero(index["opens"] | (splits != np.roll(splits, 1)))
        offsets = np.append(0, index["size"].cumsum(dtype=np.int64))
        starts, ends = offsets[firsts], offsets[np.append(firsts[1:], len(index))][: len(firsts)]
        cuts = np.flatnonzero(np.diff(starts // _TASK_BYTES)) + 1
        for first, last in pairwise([0, *cuts, len(starts)]):
            yield spool, starts[first:last], ends[first:last], splits[firsts[first:last]]


def _tokenized(
    stored: tuple[Path, int, str], spool: Spool, starts: NDArray[Any], ends: NDArray[Any], splits: NDArray[Any]
) -> list[NDArray[Any]]:
    tokenizer, masks = _loaded(*stored), (splits == split for split in range(len(SPLITS)))
    return [token_stream(spool.texts(starts[own], ends[own]), tokenizer) for own in masks]


_loaded = lru_cache(maxsize=1)(Tokenizer.load)
