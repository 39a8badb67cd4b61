"""Guards the tool calls of Claude Code and Codex through their hooks."""
