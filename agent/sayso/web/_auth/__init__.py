"""Authentication, permission checks and the rate limit on invalid tokens."""
