"""The guarded agent."""
