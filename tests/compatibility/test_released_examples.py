"""The Python examples of each released manual run unchanged."""

from pathlib import Path

import pytest

from tests.test_docs import test_python_blocks_run_without_error as run_examples

PAGES = sorted(Path(__file__).parent.glob("*/manual/*.md.txt"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parts[-3]}-{page.stem}")
def test_released_examples_run_without_error(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)
