"""Closing a `":memory:"` store while another thread still uses it."""

import os
from contextlib import suppress

from sayso.gate import Store, StoreError


def test_read_during_close_does_not_recreate_database_file(monkeypatch):
    store, remove_directory = Store(":memory:"), os.rmdir

    def read_and_remove_directory(*args, **kwargs):
        with suppress(StoreError):
            store.list_configs()
        remove_directory(*args, **kwargs)

    monkeypatch.setattr(os, "rmdir", read_and_remove_directory)
    store.close()
    assert not store.path.parent.exists()
