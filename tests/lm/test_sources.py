import gzip

import pytest

from sayso.lm import Infinigram, InfinigramError, read_documents


def test_read_documents_directory_gives_visible_files_in_order(tmp_path):
    directory = tmp_path / "docs"
    (directory / "sub").mkdir(parents=True)
    (directory / ".git").mkdir()
    for name in "b.md", "a.md", "sub/c.txt", ".env", ".git/config", "../outside":
        (directory / name).write_text(name)
    (directory / "link").symlink_to(tmp_path / "outside")
    (directory / "loop").symlink_to(directory)
    (directory / "z.txt.gz").write_bytes(gzip.compress(b"\0\xff"))
    Infinigram.build("an index", folder=directory / "index")
    assert list(read_documents(directory)) == [
        ("a.md", b"a.md"),
        ("b.md", b"b.md"),
        ("z.txt.gz", b"\0\xff"),
        ("sub/c.txt", b"sub/c.txt"),
    ]
    assert len(list(read_documents(directory, directory / "a.md"))) == 4


@pytest.mark.parametrize("name", ["a.jsonl", "A.JSONL", "a.ndjson.gz"])
def test_read_documents_json_lines_accepts_bom_crlf_gzip(tmp_path, name):
    data = '\ufeff{"Text": "é\u2028"}\r\n\r\n"plain"\r\n{"text": "c", "TEXT": 1}'.encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    expected = [(f"{name}:1", "é\u2028"), (f"{name}:3", "plain"), (f"{name}:4", "c")]
    assert list(read_documents(tmp_path)) == expected


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", b'"ok"\n{"text": ', "a.jsonl line 2: not JSON"),
        ("a.jsonl", b"[" * 100_000, "line 1: not JSON"),
        ("a.jsonl", b'{"body": "x"}', r"""line 1: no field "text" among \['body'\]"""),
        ("a.jsonl", b'{"text": null}', "line 1: expected a string"),
        ("a.jsonl", '"é"'.encode("utf-16"), "a.jsonl is not UTF-8"),
        ("a.txt.gz", gzip.compress(b"text")[:-5], "invalid gzip file"),
        (".hidden", b"", "has no files"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_read_documents_malformed_file_error_names_cause(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InfinigramError, match=message):
        list(read_documents(tmp_path))
