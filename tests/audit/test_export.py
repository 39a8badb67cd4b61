import csv
import io
import zipfile

import pytest

from sayso.agent import StoreError, audit
from sayso.agent.testing import call
from sayso.guard.errors import InputError
from tests.support import histories
from tests.support.store_tampering import replace_in_record

MARKUP_AND_FORMULA = '<script>alert(1)</script>\u202e;=HYPERLINK("x")'


@pytest.fixture
def store(memory_harness):
    agent = histories.run_approval(memory_harness)
    agent.send("other", "Pay")
    return agent.store


@pytest.fixture
def bundle_path(store, tmp_path):
    audit.export_bundle(store, path := tmp_path / "all.zip")
    return path


@pytest.fixture
def markup_store(memory_harness):
    """A store whose names, messages and arguments look like HTML or spreadsheet formulas."""
    script = [call("pay", to=MARKUP_AND_FORMULA, amount=5), MARKUP_AND_FORMULA]
    agent = memory_harness.build_agent(script)
    for thread in ("=1+1", "007", "<b>"):
        agent.approve(agent.send(thread, MARKUP_AND_FORMULA).pending[0].id, by="@ana")
    return agent.store


def replace_in_archive(path, filename, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old in members[filename]
    members[filename] = members[filename].replace(old, new)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_export_bundle_of_one_thread_is_private_and_self_contained(store, tmp_path):
    audit.seal(store)
    audit.export_bundle(store, path := tmp_path / "t.zip", ["t"])
    original_content = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        assert [name for name in archive.namelist() if b'"other' in archive.read(name)] == []
    with audit.Bundle(path) as bundle:
        assert audit.verify(bundle, audit.show(store, "t").thread.head).problems == ()
        assert audit.show(bundle, "t") == audit.show(store, "t")
        assert audit.fork(bundle, "t", 4, decision="reject").reply == "Done."
    assert path.read_bytes() == original_content
    assert path.stat().st_mode & 0o077 == 0


def test_verify_changed_bundle_names_the_record(bundle_path):
    replace_in_archive(bundle_path, "records.jsonl", b"acme 5", b"acme 6")
    with audit.Bundle(bundle_path) as bundle:
        assert str(audit.verify(bundle).problems[0]) == 'thread "t" step 2: the record was changed'


def test_export_damaged_thread_writes_report_but_no_bundle(store, tmp_path):
    replace_in_record(store, "t", 2, "acme", "evil")
    with pytest.raises(StoreError, match="not exported"):
        audit.export_bundle(store, tmp_path / "all.zip")
    assert list(tmp_path.iterdir()) == []
    assert "the record was changed" in audit.report_html(store)


def test_bundle_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        audit.Bundle(tmp_path / "none.zip")


@pytest.mark.parametrize(
    ("filename", "old", "new", "expected"),
    [
        ("sayso-bundle.json", b'"format":2', b'"format":3', "newer sayso"),
        ("records.jsonl", b'"step":2', b'"step":1', "not a valid bundle"),
        ("threads.jsonl", b'"length":10', b'"length":[]', "not a valid bundle"),
    ],
)
def test_bundle_invalid_member_raises_input_error(bundle_path, filename, old, new, expected):
    replace_in_archive(bundle_path, filename, old, new)
    with pytest.raises(InputError, match=expected):
        audit.Bundle(bundle_path)


def test_bundle_truncated_file_raises_input_error(bundle_path):
    bundle_path.write_bytes(bundle_path.read_bytes()[:200])
    with pytest.raises(InputError, match="not a valid bundle"):
        audit.Bundle(bundle_path)


def test_report_html_markup_and_control_characters_are_escaped(markup_store):
    page = audit.report_html(markup_store)
    assert [raw for raw in ("<script", "\u202e", "><b></a>") if raw in page] == []
    assert "&lt;script&gt;alert(1)&lt;/script&gt;\\u202e" in page


def test_calls_csv_formulas_and_control_characters_are_escaped(markup_store):
    table = audit.calls_csv(markup_store)
    rows = list(csv.DictReader(io.StringIO(table)))
    assert [row["thread"] for row in rows] == ["'=1+1", "'007", "'<b>"]
    assert rows[0]["decided_by"] == "'@ana"
    assert ";=" not in table
    assert "\u202e" not in table
