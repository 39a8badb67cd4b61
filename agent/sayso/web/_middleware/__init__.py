"""Processing that wraps requests: security checks and the concurrency limit."""
