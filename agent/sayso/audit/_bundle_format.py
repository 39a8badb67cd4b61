"""The names and version of the files in a bundle."""

from typing import get_args

from sayso.gate._storage.bundle_rows import BundleTable

BUNDLE_FORMAT = 2
MANIFEST_FILE = "sayso-bundle.json"
TABLE_FILES: dict[BundleTable, str] = {table: f"{table}.jsonl" for table in get_args(BundleTable)}


def get_scorer_filename(digest: str) -> str:
    return f"guards/{digest}.bin"
