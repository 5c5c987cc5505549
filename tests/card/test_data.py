import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from card.data import bulk, shards, survey
from card.data import corpus as corpus_module
from card.data.batches import Batches
from card.data.corpus import texts_of
from card.data.splits import LONGEST, SPLITS, SplitPlan, digest, passages
from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.settings import DataSettings
from tests.models import byte_tokenizer, prepared_corpus, real_text

SMALL = DataSettings(vocab_size=400)
BPE = Tokenizer.build(DataSettings(vocab_size=400), [real_text()])


@given(st.text(), st.sampled_from(["", "<|start|>", "[MASK]", "<|mask|>"]))
def test_any_text_round_trips_and_none_spells_a_special_token(text, special):
    for tokenizer in BPE, byte_tokenizer():
        tokens = tokenizer.encode(text + special)
        assert tokenizer.decode(tokens) == text + special
        assert tokenizer.start not in tokens
        assert tokenizer.byte_counts[tokens].sum() == len((text + special).encode())


@given(st.lists(st.text() | st.text(" \n\t\xa0\x1c\x85\u3000'sa1.é") | st.just(real_text()[:3000]), min_size=1))
@settings(max_examples=400)
def test_remembered_words_give_the_librarys_own_tokens(documents):
    assert bulk._known_words(BPE)
    expected = [token for document in documents for token in (BPE.start, *BPE.encode(document))]
    assert bulk.token_stream(documents, BPE).tolist() == expected


@pytest.mark.parametrize("separator", ["\n\n", "\n", " ", ""])
def test_passages_are_bounded_and_join_to_the_document(separator):
    document = separator.join(real_text().split())
    pieces = list(passages([document]))
    assert list(passages(document[start : start + 777] for start in range(0, len(document), 777))) == pieces
    assert "".join(pieces) == document
    assert max(map(len, pieces)) <= LONGEST


def assignments(documents):
    pieces = [passage for document in documents for passage in passages([document])]
    ranks = np.frombuffer(b"".join(digest(piece.encode()) for piece in pieces), "<u8")
    splits = SplitPlan.between(int(ranks.min()), int(ranks.max())).splits_of(ranks)
    return {piece: SPLITS[split] for piece, split in zip(pieces, splits, strict=True)}


def corpus_of(folder, records, settings=SMALL, files=1):
    (folder / "text").mkdir(parents=True)
    for number, part in enumerate(np.array_split(records, files)):
        (folder / "text" / f"{number:03}.jsonl").write_text("\n".join(map(json.dumps, part)))
    return prepared_corpus(folder, settings, folder / "text")


def texts_by_split(corpus):
    return {split: list(texts_of(corpus.tokens(split), corpus.tokenizer)) for split in SPLITS}


@given(st.integers(0, 50_000), st.integers(10_000, 30_000))
def test_adding_text_never_moves_training_text_into_a_held_out_split(start, size):
    first = [real_text()[start : start + size]]
    before, after = assignments(first), assignments([real_text()[90_000:], *first])
    assert set(before.values()) == set(SPLITS)
    assert all(after[passage] == "train" for passage, split in before.items() if split == "train")


def test_an_edit_at_the_top_of_a_file_moves_only_nearby_cuts():
    before, after = set(passages([real_text()])), set(passages(["A new title\n" * 40, real_text()]))
    assert len(before & after) >= 0.9 * len(before)


def test_a_repeated_paragraph_is_too_short(tmp_path):
    with pytest.raises(UserError, match="too short"):
        corpus_of(tmp_path, ["the same line\n"] * 10_000)


def test_the_splits_are_disjoint_and_hold_every_byte(tmp_path):
    documents = [real_text()[:70_000], real_text()[70_000:]]
    corpus = corpus_of(tmp_path, documents)
    texts = {split: corpus.tokenizer.decode(corpus.tokens(split).tolist()) for split in SPLITS}
    assert sum(map(len, texts.values())) == len(real_text())
    for passage, split in assignments(documents).items():
        assert [name for name in SPLITS if passage in texts[name]] == [split]
    assert byte_tokenizer().decode(corpus.tokens("test", byte_tokenizer()).tolist()) == texts["test"]


def test_groups_and_copies_never_land_in_two_splits(tmp_path):
    # Each user has texts of their own, and shares one with the next user.
    texts = [(user, f"user {user} wrote note {note}") for user in range(200) for note in range(3)]
    texts += [(user + step, f"a shared note {user}") for user in range(200) for step in (0, 1)]
    records = [{"text": text, "by": {"id": float(user) if len(text) % 2 else str(user)}} for user, text in texts]

    def splits_of_users(found):
        return {(text.split()[1], split) for split in SPLITS for text in found[split] if text.startswith("user")}

    found = texts_by_split(corpus_of(tmp_path / "grouped", records, DataSettings(vocab_size=300, group_field="BY.id")))
    assert len(splits_of_users(found)) == 200
    assert sum(len(set(own)) for own in found.values()) == len({text for _, text in texts})
    assert set().union(*found.values()) == {text for _, text in texts}
    assert len(splits_of_users(texts_by_split(corpus_of(tmp_path / "plain", records)))) > 220


def test_the_corpus_is_the_same_however_the_work_is_shared_out(tmp_path, monkeypatch):
    records = [real_text()[start : start + 5000] for start in range(0, 120_000, 5000)]
    whole = corpus_of(tmp_path / "whole", records)
    monkeypatch.setattr(survey, "_SPOOL_BYTES", 20_000)
    monkeypatch.setattr(shards, "_TASK_BYTES", 7000)
    monkeypatch.setattr(shards, "_FEW_BYTES", 0)
    shared = corpus_of(tmp_path / "shared", records, files=9)
    assert len(list((tmp_path / "shared").glob("*.index"))) > 3
    for path in whole.folder.iterdir():
        assert path.read_bytes() == (shared.folder / path.name).read_bytes()


def test_a_vocabulary_above_65536_gives_every_script_back(tmp_path):
    letters = np.random.default_rng(0).choice(list("abcdefghαβγжщאبहि語한😀"), (600, 100, 7))
    records = [" ".join(map("".join, words)) for words in letters]
    corpus = corpus_of(tmp_path, records, DataSettings(vocab_size=70_000))
    assert corpus.tokens("train").max() > 65_536
    assert sorted(text for texts in texts_by_split(corpus).values() for text in texts) == sorted(records)


def test_a_long_split_is_sampled_and_tokenized_again_a_block_at_a_time(tmp_path, monkeypatch):
    corpus = corpus_of(tmp_path, [line for line in real_text().split("\n\n") if line.strip()])
    texts, in_bytes = texts_by_split(corpus)["train"], corpus.tokens("train", byte_tokenizer())
    monkeypatch.setattr(corpus_module, "_BLOCK_TOKENS", 100)
    monkeypatch.setattr(corpus_module, "_LONG_SPLIT", 5000)
    assert texts_by_split(corpus)["train"] == texts
    assert isinstance(kept := corpus.tokens("train", byte_tokenizer()), np.memmap)
    assert np.array_equal(kept, in_bytes)
    sample = corpus.passages("train", 2000)
    assert 1000 < len(sample) < 4000
    assert set(texts_of(sample, corpus.tokenizer)) <= set(texts)


def test_an_epoch_takes_each_window_once_and_any_step_can_be_drawn_again():
    batches = Batches(np.arange(1000), context=10, batch_size=9, seed=3)
    epoch = np.concatenate([batches[step].numpy() for step in range(11)])
    assert (np.diff(epoch) == 1).all()
    assert len(np.unique(epoch[:, 1:])) == 990
    assert not np.array_equal(batches[11], epoch[:9])
    assert np.array_equal(batches[0], epoch[:9])


@given(st.integers(11, 45), st.integers(0, 50))
def test_windows_are_whole_however_short_the_text(length, step):
    assert Batches(np.arange(length), context=10, batch_size=3, seed=0)[step].shape == (3, 11)
