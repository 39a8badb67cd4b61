import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from sayso.cli.commands.lm import app
from sayso.guard.errors import InputError
from sayso.lm import InfinigramError


def run_lm(*arguments, stdin=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def run_lm_json(*arguments, **options):
    return list(map(json.loads, run_lm(*arguments, "--json", **options).stdout.splitlines()))


@pytest.fixture
def files(tmp_path):
    directory = tmp_path / "files"
    directory.mkdir()
    (directory / "cats.txt").write_bytes(b"Pets\nthe cat sat on the mat\x1b[2J")
    (directory / "more.jsonl").write_text('{"text": "the dog sat"}\n{"text": "the cat ran"}\n')
    return directory


@pytest.fixture
def index(files, tmp_path):
    built = run_lm("build", files, "--out", tmp_path / "index")
    assert "documents     3" in built.stdout
    assert built.stderr == ""
    return tmp_path / "index"


def test_count_suffix_next_print_exact_counts(index):
    assert run_lm("count", index, "the", "the cat").stdout == '4\t"the"\n2\t"the cat"\n'
    assert [r["count"] for r in run_lm_json("count", index, "-", stdin="sat\r\nzebra\n")] == [2, 0]
    assert run_lm_json("suffix", index, "my dog s") == [
        {"suffix": " dog s", "length": 6, "count": 1}
    ]
    assert run_lm_json("next", index, "a the ", "-n", 5)[0] == {
        "byte": 99,
        "count": 2,
        "probability": 0.5,
    }
    assert "Nothing follows" in run_lm("next", index, "zz", "-n", 3).stderr


def test_predict_generate_score_accept_model_options(index):
    lower = "--projection", "lowercase"
    assert run_lm_json("predict", index, "SAT ON THE M", *lower)[0]["byte"] == ord("a")
    assert run_lm("generate", index, "SAT ON THE M", "--max-bytes", 2, *lower).stdout == "at\n"
    (summary,) = run_lm_json("score", index, "-", "--cache", stdin="the cat")
    per_byte = run_lm_json("score", index, "the cat", "--cache", "--per-byte")
    assert summary["bits_per_byte"] == pytest.approx(sum(r["bits"] for r in per_byte) / 7)


def test_search_attribute_nearest_print_json_results(index):
    hits = run_lm_json("search", index, "sat", "cat OR bird")
    assert [(hit["source"], hit["line"]) for hit in hits] == [("cats.txt", 2)]
    assert run_lm_json("search", index, "--about", "a dog")[0]["source"] == "more.jsonl:1"
    span, total = run_lm_json("attribute", index, "my cat sat on it", "--min-length", 8)
    assert span["text"] == " cat sat on "
    assert total == {"coverage": 0.75}
    assert run_lm_json("nearest", index, "the dxg") == [
        {"text": "the dog", "distance": 1, "count": 1}
    ]


def test_queries_escape_terminal_control_characters(index):
    for command, text in [
        ("search", "mat"),
        ("next", "mat"),
        ("generate", "on the mat"),
        ("nearest", "mat#[2J"),
        ("attribute", "sat on the mat\x1b[2J"),
    ]:
        output = run_lm(command, index, text).stdout
        assert "\\x1b" in output
        assert "\x1b" not in output


def test_add_then_tune_preserve_build_options(files, tmp_path):
    index, extra = tmp_path / "index", tmp_path / "extra.txt"
    extra.write_text("Dogs   RUNNING home")
    run_lm("build", files, "--out", index, "--loose", "--augment", "stem + case")
    run_lm("add", index, extra)
    assert run_lm_json("count", index, "dogs running")[0]["count"] == 1
    assert run_lm_json("count", index, "dog run home")[0]["count"] == 0
    assert run_lm_json("count", index, "dog run home", "--variants")[0]["count"] == 1
    run_lm("tune", index, extra, "--smoothing", "witten-bell")
    assert "WittenBell" in run_lm("info", index).stdout


def test_build_binary_file_warns(files, tmp_path):
    (files / "wide.txt").write_text("wide", encoding="utf-16")
    assert "wide.txt: not UTF-8" in run_lm("build", files, "--out", tmp_path / "index").stderr


def test_build_failure_keeps_existing_index(index, tmp_path):
    for text, error, message in [
        ("\n", InputError, "no documents"),
        ('"ok"\n{', InfinigramError, "line 2"),
    ]:
        (tmp_path / "bad.jsonl").write_text(text)
        with pytest.raises(error, match=message):
            run_lm("build", tmp_path / "bad.jsonl", "--out", index)
    assert "documents     3" in run_lm("info", index).stdout


def test_count_corrupt_index_prints_one_error_line(index):
    next(index.glob("*.shard")).write_bytes(b"cut")
    code = "from sayso.cli.main import main; main()"
    command = [sys.executable, "-c", code, "lm", "count", index, "the"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert "is damaged" in result.stderr


def test_score_text_naming_a_file_warns(files, tmp_path):
    run_lm("build", files, "--out", tmp_path / "index")
    assert "To read that file" in run_lm("score", tmp_path / "index", files / "cats.txt").stderr
    assert not run_lm("score", tmp_path / "index", "the cat " * 1000).stderr
