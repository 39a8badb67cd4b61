"""LangGraph's own checkpointers on a `Store`: strict, usable from async code, and lease-aware."""

import asyncio
import random
from collections.abc import AsyncIterator, Iterator
from compression import zstd
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from sayso.agent._compat import is_control_channel, set_postgres_cursor, set_sqlite_lock
from sayso.gate._storage import backup
from sayso.gate._storage.backup import CopyProgressCallback
from sayso.gate._storage.checkpoints import count_checkpoint_migrations, has_later_checkpoint
from sayso.gate._storage.engines import connect_sqlite
from sayso.gate._storage.leases import get_thread_lease_name
from sayso.gate._storage.schema_version import lock_schema
from sayso.gate._storage.sqlite_pool import get_driver_connection
from sayso.gate._storage.store import Store

_COMPRESSED_SUFFIX = "+zstd"

# The thread, namespace and id of the checkpoint whose task output is being saved.
_output_checkpoint = ContextVar[tuple[str, str, str] | None](
    "sayso_output_checkpoint", default=None
)
_version_random = random.Random()


class StrictSerializer(JsonPlusSerializer):
    """Loads only LangGraph's list of safe types, and compresses all but the smallest values."""

    def __init__(self) -> None:
        super().__init__(allowed_msgpack_modules=None)
        self._compressor = zstd.ZstdCompressor(1)  # it has a lock of its own

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        type_name, data = super().dumps_typed(obj)
        if len(data) <= 256:
            return type_name, data
        return type_name + _COMPRESSED_SUFFIX, self._compressor.compress(
            data, zstd.ZstdCompressor.FLUSH_FRAME
        )

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        type_name, payload = data
        if type_name.endswith(_COMPRESSED_SUFFIX):
            type_name = type_name.removesuffix(_COMPRESSED_SUFFIX)
            payload = zstd.decompress(payload)
        return super().loads_typed((type_name, payload))


class _StoreCheckpointer(BaseCheckpointSaver[str]):
    """Adds async methods, and refuses writes from a run that has lost its thread's lease."""

    store: Store

    def _raise_if_lease_lost(self, config: RunnableConfig) -> None:
        if lease := self.store.leases.get_held_lease(
            get_thread_lease_name(config["configurable"]["thread_id"])
        ):
            lease.renew_if_expired_or_raise()

    def put(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        self._raise_if_lease_lost(config)
        return super().put(config, *args, **kwargs)

    def put_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        self._raise_if_lease_lost(config)
        super().put_writes(config, writes, task_id, task_path)

    def list(self, config: RunnableConfig | None, **filters: Any) -> Iterator[CheckpointTuple]:
        # The savers hold their lock while they yield, which would stall every other write.
        return iter([*super().list(config, **filters)])

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        for saved in await asyncio.to_thread(self.list, *args, **kwargs):
            yield saved

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return await asyncio.to_thread(self.put, *args, **kwargs)

    async def aput_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def aget_delta_channel_history(self, **kwargs: Any) -> Any:
        return await asyncio.to_thread(self.get_delta_channel_history, **kwargs)


class _SqliteCheckpointer(_StoreCheckpointer, SqliteSaver):
    def put_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        values = config["configurable"]
        key = str(values["thread_id"]), values["checkpoint_ns"], values["checkpoint_id"]
        is_output = not any(is_control_channel(channel) for channel, _ in writes)
        with _output_checkpoint.set(key if is_output else None):
            super().put_writes(config, writes, task_id, task_path)

    def _must_flush(self) -> bool:
        """Return false only for a task's output that the next checkpoint will flush.

        No checkpoint follows an interrupt or an error. LangGraph also saves from several threads,
        so the next checkpoint may already exist.
        """
        key = _output_checkpoint.get()
        return key is None or has_later_checkpoint(self.conn, *key)

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[Any]:
        if transaction:
            with (
                self.store.translate_errors(),
                self.lock,
                self.store.write(flush=self._must_flush()) as db,
            ):
                yield get_driver_connection(db).cursor()
        else:
            with self.store.translate_errors(), super().cursor(transaction) as cursor:
                yield cursor

    def get_next_version(self, current: Any, channel: None) -> Any:
        # PostgreSQL's format, so that a store can be copied there, with a shorter random part.
        number = int(current.partition(".")[0]) if current else 0
        return f"{number + 1:032}.{_version_random.getrandbits(24):06x}"


def get_checkpointer(store: Store) -> BaseCheckpointSaver[Any]:
    """Return the one checkpointer of `store`, creating its tables if they are absent.

    Args:
        store: The store that holds the checkpoints.

    Returns:
        The checkpointer, which is cached on `store`.
    """
    with store.write_lock:
        store.cached_checkpointer = store.cached_checkpointer or _open_checkpointer(store)
        checkpointer: BaseCheckpointSaver[Any] = store.cached_checkpointer
    return checkpointer


def copy_store(
    source: Store, target: Store, progress: CopyProgressCallback = lambda what, n: None
) -> int:
    """Copy a SQLite store and its checkpoints to PostgreSQL, and retire the SQLite store.

    Args:
        source: The SQLite store.
        target: A PostgreSQL store with no threads.
        progress: Called with "threads" or "rows", and the number just copied.

    Returns:
        The number of threads.
    """
    copy = partial(_copy_checkpoints, get_checkpointer(source), get_checkpointer(target))
    return backup.copy_store(source, target, copy, progress)


def _copy_checkpoints(source: Any, target: Any, thread: str) -> None:
    target.delete_thread(thread)
    for saved in source.list({"configurable": {"thread_id": thread}}):
        location = saved.config["configurable"]
        parent = saved.parent_config or {"configurable": {**location, "checkpoint_id": None}}
        checkpoint = saved.checkpoint
        target.put(parent, checkpoint, saved.metadata, checkpoint["channel_versions"])
        for task, writes in groupby(saved.pending_writes or (), itemgetter(0)):
            target.put_writes(saved.config, [write[1:] for write in writes], task)


def _open_checkpointer(store: Store) -> BaseCheckpointSaver[Any]:
    if store.path is None:
        return _open_postgres_checkpointer(store)
    with store.translate_errors(), store.write_lock:
        connection = connect_sqlite(store.path, durable=store.is_durable)
        store.exit_stack.callback(connection.close)
        saver = _SqliteCheckpointer(connection, serde=StrictSerializer())
        saver.store = store
        set_sqlite_lock(saver, store.write_lock)
        saver.setup()
    return saver


def _open_postgres_checkpointer(store: Store) -> BaseCheckpointSaver[Any]:
    from langgraph.checkpoint.postgres import PostgresSaver
    from psycopg.rows import dict_row

    class PostgresCheckpointer(_StoreCheckpointer, PostgresSaver):
        pass

    @contextmanager
    def open_cursor() -> Iterator[Any]:
        with store.write() as db:
            connection: Any = db.connection.dbapi_connection
            with connection.cursor(binary=True, row_factory=dict_row) as cursor:
                yield cursor

    # Each operation runs in a transaction of `store`, so the saver has no connection of its own.
    saver = PostgresCheckpointer(None, serde=StrictSerializer())  # type: ignore[arg-type]
    set_postgres_cursor(saver, open_cursor)
    saver.store = store
    # CONCURRENTLY cannot run in a transaction, and only a transaction's lock survives a pooler.
    saver.MIGRATIONS = [sql.replace(" CONCURRENTLY", "") for sql in saver.MIGRATIONS]
    with store.write() as db:
        # `setup` needs the CREATE privilege even when there is nothing to create.
        if count_checkpoint_migrations(db) < len(saver.MIGRATIONS):
            lock_schema(db)
            saver.setup()
    return saver
