"""Opens an exported bundle as a store."""

import json
import zipfile
import zlib
from pathlib import Path

from sayso.audit._bundle_format import (
    BUNDLE_FORMAT,
    MANIFEST_FILE,
    TABLE_FILES,
    get_scorer_filename,
)
from sayso.audit._seals import SealBody
from sayso.gate._storage import Connection
from sayso.gate._storage.bundle_rows import BundleTable, insert_bundle_rows
from sayso.gate._storage.seals import list_seals
from sayso.gate._storage.store import Store
from sayso.gate.errors import StoreError
from sayso.guard.errors import InputError

_MAX_UNPACKED_BYTES = 8 * 2**30
_MAX_LINE_BYTES = 2**27
_BATCH_BYTES = 2**22
_FORMAT_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, StoreError),
    *(KeyError, TypeError, ValueError, OverflowError),
)


class Bundle(Store):
    """A temporary store with the content of a bundle. The file itself is never modified.

    Args:
        path: A file that `export_bundle` wrote.

    Attributes:
        masked_verdict_steps: For each thread with a masked secret, the steps of the verdicts that
            read it. Replay cannot recompute those.

    Raises:
        InputError: The file is unreadable, incomplete, too large or of a newer format.
    """

    def __init__(self, path: str | Path) -> None:
        super().__init__(":memory:")
        self.name = str(path)
        try:
            self.masked_verdict_steps = {
                thread: steps
                for seal in self._load_tables_and_list_seals(path)
                for thread, steps in seal.blind.items()
            }
        except BaseException:
            self.close()
            raise

    def _load_tables_and_list_seals(self, path: str | Path) -> list[SealBody]:
        """Load every table, and return the seals."""
        try:
            with zipfile.ZipFile(path) as archive, self.write() as db:
                self._check_size_and_format(archive)
                for table in TABLE_FILES:
                    _load_table(db, archive, table)
                return [SealBody.model_validate_json(row.body) for row in list_seals(db)]
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{self.name}: {error.strerror or error}") from None
        except _FORMAT_ERRORS:
            raise InputError(f"{self.name} is not a valid bundle, or is incomplete") from None

    def _check_size_and_format(self, archive: zipfile.ZipFile) -> None:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            gigabytes = _MAX_UNPACKED_BYTES >> 30
            raise InputError(
                f"{self.name} exceeds {gigabytes} GB uncompressed; export fewer threads"
            )
        with archive.open(MANIFEST_FILE) as manifest:
            if json.loads(manifest.read(2**16))["format"] > BUNDLE_FORMAT:
                raise InputError(f"{self.name} was exported by a newer sayso; upgrade sayso")


def _load_table(db: Connection, archive: zipfile.ZipFile, table: BundleTable) -> None:
    batch, batch_bytes = [], 0
    with archive.open(TABLE_FILES[table]) as file:
        while line := file.readline(_MAX_LINE_BYTES):
            batch.append(row := json.loads(line))
            if table == "guards":
                row["scorer"] = archive.read(get_scorer_filename(row["digest"]))
            if (batch_bytes := batch_bytes + len(line)) > _BATCH_BYTES:
                insert_bundle_rows(db, table, batch)
                batch, batch_bytes = [], 0
    insert_bundle_rows(db, table, batch)
