"""Opening, migrating, copying and backing up a store."""

import dataclasses
import stat
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from sqlalchemy import text

from sayso.agent import NotFound, Store, StoreError
from sayso.agent._graph.checkpointer import copy_store, get_checkpointer
from sayso.gate._storage.backup import back_up_store
from sayso.gate._storage.tables import metadata
from tests.support.payments import ALLOW, PAY, PaymentHarness


def test_migrations_match_table_metadata(store_location):
    with Store(store_location) as store, store.read() as db:
        options = {
            "version_table": "sayso_version",
            "include_name": lambda name, kind, _: kind != "table" or name.startswith("sayso_"),
        }
        context = MigrationContext.configure(db, opts=options)
        assert compare_metadata(context, metadata) == []


def test_store_with_newer_schema_raises_store_error(store_location):
    with Store(store_location) as store, store.write() as db:
        db.execute(text("UPDATE sayso_version SET version_num = '999'"))
    with pytest.raises(StoreError, match="newer sayso"):
        Store(store_location)


def test_store_files_have_mode_0600(tmp_path):
    (tmp_path / "sayso.db").touch(0o644)
    for name in ("sayso.db", "new.db"):
        with closing(PaymentHarness(tmp_path / name)) as harness:
            harness.build_agent().send("t", "Pay")
            modes = [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob(f"{name}*")]
            assert modes == [0o600] * 3


def test_store_on_text_file_raises_and_preserves_file(tmp_path):
    (text_file := tmp_path / "notes.txt").write_text("Not a database, and not to be overwritten.")
    with pytest.raises(StoreError, match=r"notes\.txt: file is not a database"):
        Store(text_file)
    assert text_file.read_text().startswith("Not a database")


def test_store_missing_without_create_raises_not_found(tmp_path):
    with pytest.raises(NotFound, match="no store"):
        Store(tmp_path / "typo.db", create=False)


def test_store_with_unsupported_url_raises_store_error():
    with pytest.raises(StoreError, match="postgresql://"):
        Store("mysql://host/db")


@dataclasses.dataclass
class UnregisteredClass:
    value: int


def test_checkpointer_does_not_deserialize_unregistered_class(store_location):
    serialized = JsonPlusSerializer().dumps_typed(UnregisteredClass(1))
    with Store(store_location) as store:
        assert not isinstance(
            get_checkpointer(store).serde.loads_typed(serialized), UnregisteredClass
        )


def test_checkpoint_size_is_linear_in_thread_length():
    def measure_checkpoint_bytes(call_count):
        with closing(PaymentHarness(":memory:")) as harness:
            agent = harness.build_agent(
                [*[PAY] * call_count, "Done."], ALLOW, options={"max_model_calls": 999}
            )
            agent.send("t", "Pay")
            with agent.store.read() as db:
                return db.scalar(text("SELECT sum(length(checkpoint)) FROM checkpoints"))

    assert measure_checkpoint_bytes(40) < 4.4 * measure_checkpoint_bytes(10)


def test_copy_store_target_resumes_paused_thread(tmp_path, postgres):
    script = [PAY, PAY, "Done."]
    with (
        closing(PaymentHarness(tmp_path / "sayso.db")) as sqlite_harness,
        closing(PaymentHarness(postgres.create_database())) as postgres_harness,
    ):
        source, target = sqlite_harness.build_agent(script), postgres_harness.build_agent(script)
        (review,) = source.approve(source.send("t", "Pay").pending[0].id, by="ana").pending
        assert copy_store(source.store, target.store) == 1
        assert target.history("t") == source.history("t")
        assert target.pending() == [review]
        assert target.approve(review.id, by="bo").reply == "Done."
        message_types = [message.type for message in target.model.prompts[-1]]
        assert message_types == ["human", "ai", "tool", "ai", "tool"]
        assert len(postgres_harness.payments) == 1
        assert len(target.send("new", "Pay").pending) == 1
        with pytest.raises(StoreError, match="already contains threads"):
            copy_store(source.store, target.store)


def test_back_up_store_writes_private_file_and_never_overwrites(tmp_path):
    with Store(tmp_path / "sayso.db") as store:
        back_up_store(store, path := tmp_path / "copy.db")
        assert [file.name for file in tmp_path.glob("copy*")] == ["copy.db"]
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        with pytest.raises(StoreError, match="already exists"):
            back_up_store(store, path)
