"""Request limits. A request that exceeds one is rejected before any work is done."""

MAX_BODY_BYTES = 4_000_000
MAX_BODY_DEPTH = 40
MAX_AUTH_FAILURES = 10
AUTH_FAILURE_WINDOW_SECONDS = 60
MAX_PAGE_SIZE = 200
MAX_BULK_REVIEWS = 200
MAX_CONCURRENT_CHATS = 32

BODY_TOO_LARGE_MESSAGE = f"the body is larger than {MAX_BODY_BYTES:,} bytes"
