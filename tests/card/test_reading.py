import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import os

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from card.data.reading import text_files
from card.data.reading.documents import Documents
from card.data.reading.files import Listing
from card.errors import UserError
from card.settings import DataSettings

CLEAN = "Grüße,\n\nworld — 世界\n"
TEXTS = ['She said "no", twice; then left', "Two lines,\nof which\tone is é\u2028", "=1+1 is only text"]
PACKERS = {
    "": bytes,
    ".gz": gzip.compress,
    ".BZ2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda raw: pyarrow.compress(raw, "zstd", asbytes=True),
}
SAVINGS = {
    "plain": str.encode,
    "marked": lambda text: text.encode("utf-8-sig"),
    "windows": lambda text: text.replace("\n", "\r\n").encode(),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16 big": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


def read(*patterns, **settings):
    return list(Documents(Listing([str(each) for each in patterns]), DataSettings(**settings)))


def saved(folder, name, content):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def table(rows, separator=",", **options):
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def parquet(**columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


ROWS = [[number, text, "5 March 2024", f"https://example.org/{number}"] for number, text in enumerate(TEXTS)]
FORMS = {
    "a é.txt": (CLEAN, [CLEAN]),
    "a.JSONL": ("\n\n".join(json.dumps({"id": f"n-{len(text)}", "Body": text}) for text in TEXTS), TEXTS),
    "a.json": (json.dumps([{"Text": text, "title": "a b"} for text in TEXTS], indent=1, ensure_ascii=False), TEXTS),
    "a.csv": (table([["id", "review", "date", "url"], *ROWS]), TEXTS),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, monkeypatch, name, saving):
    content, expected = FORMS[name]
    for suffix, pack in PACKERS.items():
        assert read(saved(tmp_path, name + suffix, pack(SAVINGS[saving](content)))) == expected
    monkeypatch.setattr(text_files, "_CHUNK_BYTES", 5)
    assert read(tmp_path / name) == expected


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("column", ["text", " TEXT ", "Review"])
@pytest.mark.parametrize("above", ["", "Export of reviews\n\n", "sep={0}\n", "Reviews{0}{0}{0}\n{0}{0}{0}\n"])
def test_a_table_gives_its_separator_and_its_header(tmp_path, separator, column, above):
    header = ["id", column, "date", "url"]
    content = above.format(separator) + table([header, ROWS[0], [], [""] * 4, header, *ROWS[1:]], separator)
    assert read(saved(tmp_path, "a.csv", content)) == TEXTS


@given(st.lists(st.text(',;\t|"\n ab', min_size=1).filter(str.strip), min_size=1), st.sampled_from(",;\t|"))
def test_any_cells_come_back(tmp_path_factory, texts, separator):
    content = table([["n", "text"], *enumerate(texts)], separator)
    assert read(saved(tmp_path_factory.getbasetemp(), "any.csv", content)) == texts


@pytest.mark.parametrize(
    ("name", "content", "settings", "expected"),
    [
        ("a.csv", table([["review"], *([text] for text in TEXTS)]), {}, TEXTS),
        ("a.csv", "text\nHello, world\nYes, and no", {}, ["Hello, world", "Yes, and no"]),
        ("a.csv", 'id, text\n1, "a, b"', {}, ["a, b"]),
        ("a.csv", "id,text,note\n1,a\n2,b,c\n3,,d\n4,e,f,,", {}, ["a", "b", "e"]),
        ("a.csv", "kind,body\ntext,one two\nimage,\ntext,three four", {}, ["one two", "three four"]),
        ("a.csv", table(ROWS), {"field": "2"}, TEXTS),
        ("a.csv", "Details,,,Values\n" + table([["id", "review", "date", "url"], *ROWS]), {}, TEXTS),
        ("a.csv", table([["", "review"], *enumerate(TEXTS)]), {}, TEXTS),
        ("a.csv", "one two,,\nthree four,a,b", {"field": "1"}, ["one two", "three four"]),
        *(("a.csv", table([["", "0"], *enumerate(TEXTS)]), {"field": field}, TEXTS) for field in (None, "0", "2")),
        ("a.csv", table([["id", "What did you think of our service?"], *enumerate(TEXTS)]), {}, TEXTS),
        ("a.csv", table([["by", "body"], *[["Ann Lee", "a few words " * 3]] * 20]), {}, ["a few words " * 3] * 20),
        ("a.tsv", 'id\ttext\n1\t"a\n2\tb"', {"quotes": True}, ["a\n2\tb"]),
        ("a.tsv", 'id\ttext\n1\t"if a:\n\tb"', {}, ["if a:\n\tb"]),
        ("a.parquet", parquet(by=["u1", "u2", "u3"], body=[*map(str.encode, TEXTS)], png=[b"\x89"] * 3), {}, TEXTS),
        ("a.csv", "id~text\n1~a", {"separator": "~"}, ["a"]),
        ("a.tsv", 'id\ttext\n1\t"No" she said', {"quotes": False}, ['"No" she said']),
        ("a.log", '{"text": "a"}', {"format": "jsonl"}, ["a"]),
        ("a.json", '{\n"a": 1}', {"format": "text"}, ['{\n"a": 1}']),
        ("a.jsonl", '{"text": "a\\r\\nb"}\n{"TEXT": null}\n\ufeff{"Text": "c"}\n"d"', {}, ["a\nb", "c", "d"]),
        ("a.jsonl", '{"n": "x1", "doc": {"body": "吾輩は猫である。"}}', {}, ["吾輩は猫である。"]),
        ("a.jsonl", '{"a": "x y", "b": "z w"}', {"field": "B"}, ["z w"]),
        ("a.parquet", parquet(id=[1, 2, 3], body=TEXTS, vector=[[0.5]] * 3), {}, TEXTS),
        ("a.parquet.gz", gzip.compress(parquet(Text=[None, *TEXTS], title=["a b"] * 4)), {}, TEXTS),
        ("a.txt", "plain\ncafé".encode("cp1252"), {"encoding": "windows-1252"}, ["plain\ncafé"]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 14 else "",
)
def test_each_form_gives_its_texts(tmp_path, name, content, settings, expected):
    assert read(saved(tmp_path, name, content), **settings) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "plain\ncafé".encode("cp1252"), r"line 2.*data\.encoding"),
        ("a.txt.gz", gzip.compress(CLEAN.encode())[:-9], "cut short"),
        ("a.txt.zst", PACKERS[".zst"](CLEAN.encode() * 99)[:-9], "cut short"),
        ("a.tar.gz", gzip.compress(b"a"), "archive"),
        ("a.jsonl", '{"a": "x y", "b": "y z"}', r"line 1.*data\.field to one of a, b"),
        ("a.jsonl", '{"title": "x y", "turns": [{"content": "y z"}]}', "one of title, turns"),
        ("a.jsonl", '{"title": "a title that is as long as a sentence", "body": null}\n' * 1001, "one of title, body"),
        ("a.jsonl", '{"a": "x y"}\n\n{"b": "y"}', "line 3, has no field 'a'"),
        ("a.jsonl", '{"text": "x"}\n{"text": 5}', "line 2, has no string"),
        ("a.jsonl", '{"text": "x"}\n{"text": "y', "line 2, is not valid JSON"),
        ("a.jsonl", '{"text": "\\ud800"}', "line 1, has an escape for half a character"),
        ("a.jsonl", '{"text": "x"}\n5', "line 2, is not a JSON object"),
        ("a.jsonl", '{"text": ' + "[" * 10**5, "too deep"),
        ("a.json", '\n[{"text": "x"},\n{"text"}]', "line 3, is not valid JSON"),
        ("a.csv", "question,answer\nwhy so,because of it", r"line 2.*data\.field to one of question, answer"),
        ("a.csv", 'id,text\n1,"a\nb"\n2,yes, and no', r"line 4, has 3 cell.*data\.separator"),
        ("a.csv", "id,text,label\n1,broken\nline,good", "line 3, has 2 cell"),
        ("a.csv", 'id,text\n1,a\n2,"never closed\n3,b', r"line 3.*data\.quotes"),
        ("a.csv", table(ROWS), r"line 1, does not look like a header.*data\.field"),
        ("a.tsv", 'id\ttext\n1\t"5 feet\n2\tb\n3\t7 inches"', r"line 2.*further rows.*data\.quotes"),
        ("a.jsonl", '{"turns": [{"content": "y z"}]}', "has a list in 'turns'"),
        ("a.parquet", parquet(by=["u1", "u2"], score=[1, 2]), "no field that looks like text"),
        ("a.csv", "text,Text\na,b", "two columns"),
        ("a.csv", "id,score\n1,2", "no field that looks like text"),
        ("a.parquet", parquet(text=TEXTS)[:-20], "not whole Parquet"),
        ("a.parquet", parquet(a=TEXTS, b=TEXTS), r"row 1.*data\.field to one of a, b"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_what_is_broken_or_ambiguous_is_named(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        read(saved(tmp_path, name, content))
    assert name in str(refusal.value)


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_RECORD_CHARACTERS", 100)
    with pytest.raises(UserError, match="over 100 characters"):
        read(saved(tmp_path, "a.jsonl", json.dumps({"text": "a" * 200})))


def test_a_folder_gives_each_text_file_once_and_names_what_it_skips(tmp_path):
    files = {"a.txt": "a", "in/b.md": "b", ".hidden": "c", ".git/d": "d", "e.png": b"\x89\0", "f": "", "g.json": "{\n}"}
    for name, content in files.items():
        saved(tmp_path, name, content)
    (tmp_path / "in" / "loop").symlink_to(tmp_path)
    (tmp_path / "linked.txt").symlink_to(tmp_path / "a.txt")
    (tmp_path / "dangling").symlink_to(tmp_path / "gone")
    os.link(tmp_path / "a.txt", tmp_path / "hard.txt")
    documents = Documents(Listing([str(tmp_path), str(tmp_path / "in" / "b.md")]), DataSettings())
    assert list(documents) == ["a", "b"]
    skipped = {"e.png", "f", "g.json", "linked.txt", "hard.txt", "dangling"}
    assert {path.name for path in documents.findings.skipped} == skipped


def test_a_glob_means_what_the_shell_would_have_made_of_it(tmp_path):
    folder = tmp_path / "notes [old]"
    paths = [saved(folder, name, name) for name in ("b.txt", "a.txt", "deep/c.txt", "d.md")]
    assert read(folder / "*.txt") == read(*paths[:2]) == ["a.txt", "b.txt"]
    assert read(folder / "**" / "*.txt") == ["a.txt", "b.txt", "deep/c.txt"]
    with pytest.raises(UserError, match="does not exist"):
        read(folder / "*.csv")
