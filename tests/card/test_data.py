import codecs

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from card.data.batches import Batches
from card.data.corpus import Corpus
from card.data.documents import Documents, read_text
from card.data.splits import LONGEST, SPLITS, SplitPlan, passages
from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.settings import DataSettings
from tests.models import byte_tokenizer, real_text

CLEAN = "Grüße,\n\nworld — 世界\n"
BPE = Tokenizer.build(DataSettings(vocab_size=400), [real_text()])


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, saved):
    (tmp_path / "a é.txt").write_bytes(saved)
    assert read_text(tmp_path / "a é.txt") == CLEAN


def test_another_encoding_is_named_and_not_guessed(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("plain\ncafé".encode("cp1252"))
    with pytest.raises(UserError, match=r"line 2.*data\.encoding"):
        read_text(path)
    assert read_text(path, "windows-1252") == "plain\ncafé"


def test_a_folder_gives_each_text_file_once_and_names_what_it_skips(tmp_path):
    for name, content in {
        "a.txt": b"a",
        "in/b.md": b"b",
        ".hidden": b"c",
        ".git/d": b"d",
        "e.png": b"\x89\0",
        "f": b"",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "in" / "loop").symlink_to(tmp_path)
    (tmp_path / "twice.txt").symlink_to(tmp_path / "a.txt")
    documents = Documents(tmp_path)
    assert list(documents) == ["a", "b"]
    assert {path.name for path in documents.skipped} == {"e.png", "f"}


@given(st.text(), st.sampled_from(["", "<|start|>", "[MASK]", "<|mask|>"]))
def test_any_text_round_trips_and_none_spells_a_special_token(text, special):
    for tokenizer in BPE, byte_tokenizer():
        tokens = tokenizer.encode(text + special)
        assert tokenizer.decode(tokens) == text + special
        assert tokenizer.start not in tokens
        assert tokenizer.byte_counts[tokens].sum() == len((text + special).encode())


@pytest.mark.parametrize("separator", ["\n\n", "\n", " ", ""])
def test_passages_are_bounded_and_join_to_the_document(separator):
    document = separator.join(real_text().split())
    pieces = list(passages(document))
    assert "".join(pieces) == document
    assert max(map(len, pieces)) <= LONGEST


def assignments(documents):
    plan = SplitPlan.survey(documents)
    return {passage: plan.split_of(passage) for document in documents for passage in passages(document)}


@given(st.integers(0, 50_000), st.integers(10_000, 30_000))
def test_adding_text_never_moves_training_text_into_a_held_out_split(start, size):
    first = [real_text()[start : start + size]]
    before, after = assignments(first), assignments([real_text()[90_000:], *first])
    assert set(before.values()) == set(SPLITS)
    assert all(after[passage] == "train" for passage, split in before.items() if split == "train")


def test_an_edit_at_the_top_of_a_file_moves_only_nearby_cuts():
    before, after = set(passages(real_text())), set(passages("A new title\n" * 40 + real_text()))
    assert len(before & after) >= 0.9 * len(before)


def test_a_repeated_paragraph_is_too_short():
    with pytest.raises(UserError, match="too short"):
        SplitPlan.survey(["the same line\n"] * 10_000)


def test_the_splits_are_disjoint_and_hold_every_byte(tmp_path):
    documents = [real_text()[:70_000], real_text()[70_000:]]
    corpus = Corpus.write(tmp_path / "corpus", documents, SplitPlan.survey(documents), DataSettings(vocab_size=400))
    texts = {split: corpus.tokenizer.decode(corpus.tokens(split).tolist()) for split in SPLITS}
    assert sum(map(len, texts.values())) == len(real_text())
    for passage, split in assignments(documents).items():
        assert [name for name in SPLITS if passage in texts[name]] == [split]
    assert byte_tokenizer().decode(corpus.tokens("test", byte_tokenizer()).tolist()) == texts["test"]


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


@pytest.mark.parametrize(
    "saved",
    [
        '{"id": 1, "text": "é\\u2028a"}\n{"text": "b\\n"}'.encode(),
        '{"Text": "é\u2028a", "url": "u"}\r\n\r\n{"Text": null}\r\n{"text": "b\\n"}\r\n'.encode("utf-8-sig"),
        '{"body": "é\u2028a"}\n{"body": "b\\n"}\n'.encode("utf-16"),
    ],
)
def test_json_lines_give_a_document_for_each_record(tmp_path, saved):
    (tmp_path / "a.JSONL").write_bytes(saved)
    assert list(Documents(tmp_path)) == ["é\u2028a", "b\n"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": "x", "b": "y"}', r"line 1.*data\.field to one of a, b"),
        ('{"id": "x", "body": null}\n{"id": "y", "body": "z"}', "one of id, body"),
        ('{"a": "x"}\n\n{"b": "y"}', "line 3, has no field 'a'"),
        ('{"text": "x"}\n{"text": 5}', "line 2, has no string"),
        ('{"text": "x"}\n{"text": "y', "line 2, is not valid JSON"),
        ('{"text": "\\ud800"}', "line 1, is not valid JSON"),
        ('["x"]', "not a JSON object"),
    ],
)
def test_a_record_that_is_broken_or_ambiguous_is_named(tmp_path, content, cause):
    (path := tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(UserError, match=cause):
        list(Documents(path))
