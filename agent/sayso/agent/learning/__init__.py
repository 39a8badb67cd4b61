"""What the guard has learned."""
