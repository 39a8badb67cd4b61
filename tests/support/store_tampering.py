"""Direct reads and writes of a store's tables, which bypass the gate."""

import re
import zlib
from compression import zstd
from contextlib import suppress

from sqlalchemy import select, text, update

from sayso.gate._storage.event_log import compute_body_digest, compute_link_digest
from sayso.gate._storage.tables import metadata
from sayso.gate._storage.tables.threads import records, threads


def execute_sql(store, *statements):
    with store.write() as db:
        for statement in statements:
            assert db.execute(text(statement.replace(":", r"\:"))).rowcount


def replace_in_record(store, thread, step, old, new):
    is_step = (records.c.thread == thread) & (records.c.step == step)
    with store.write() as db:
        body = db.scalar(select(records.c.body).where(is_step))
        assert old in body
        db.execute(update(records).where(is_step).values(body=body.replace(old, new)))


def recompute_chain(store, thread):
    """Renumber and rehash the records of `thread`, so that its hash chain is valid again."""
    in_thread = records.c.thread == thread
    with store.write() as db:
        head, rows = "", db.execute(select(records).where(in_thread).order_by(records.c.step)).all()
        for step, row in enumerate(rows, 1):
            body_digest = compute_body_digest(row.salt, row.body)
            head = compute_link_digest(head, thread, step, row.kind, row.at, body_digest)
            columns = {"step": step, "body_digest": body_digest, "digest": head}
            db.execute(update(records).where(in_thread, records.c.step == row.step).values(columns))
        db.execute(
            update(threads).where(threads.c.id == thread).values(length=len(rows), head=head)
        )


def dump_rows(store, thread=None):
    """Return every row of the store, or the rows of `thread`, in a comparable form."""
    with store.read() as db:
        rows = [
            (t.name, r) for t in metadata.sorted_tables for r in db.execute(select(t)).mappings()
        ]
    return sorted(
        (table, repr(dict(row)))
        for table, row in rows
        if thread in (None, row.get("thread"), row.get("id"))
    )


def find_step_id(agent, kind, index=0, thread="t"):
    """Return the id of the step at `index` among those with this `kind` or message role."""
    steps = agent.history(thread)
    return [s.id for s in steps if kind in (s.kind, getattr(s.record, "role", None))][index]


def append_decompressed_streams(content):
    """Return `content`, followed by the data of every zlib or zstd stream inside it."""
    parts = [content]
    for header in re.finditer(rb"x[\x01\x5e\x9c\xda]", content):
        with suppress(zlib.error):
            parts.append(zlib.decompressobj().decompress(content[header.start() :][:100_000]))
    for header in re.finditer(rb"\x28\xb5\x2f\xfd", content):
        with suppress(zstd.ZstdError):
            parts.append(zstd.ZstdDecompressor().decompress(content[header.start() :][:100_000]))
    return b"".join(parts)
