"""The version of a guard, in its own module so that callers do not import NumPy."""

import hashlib


def compute_guard_version(content: bytes) -> str:
    """Return the version of the guard whose serialized scorer is `content`."""
    return hashlib.sha256(content).hexdigest()[:12]
