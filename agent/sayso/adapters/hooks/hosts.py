"""What differs between the hooks of Claude Code and those of Codex."""

from dataclasses import dataclass
from typing import Literal

HostName = Literal["claude-code", "codex"]

# These tools ask the person something, so the answer is not a judgement of a call.
DIALOG_TOOLS = frozenset({"AskUserQuestion", "EnterPlanMode", "ExitPlanMode"})


@dataclass(frozen=True, slots=True)
class Host:
    """A coding agent.

    Attributes:
        name: The source of its calls.
        settings_path: The file that lists a project's hooks, relative to the project.
        events: The hook events to install.
        can_prompt: Whether a PreToolUse hook can allow a call, rewrite it or ask about it, and can
            block it by failing. Otherwise the hook can only deny.
    """

    name: HostName
    settings_path: str
    events: tuple[str, ...]
    can_prompt: bool

    def get_thread_name(self, session_id: str) -> str:
        """Return the name of the thread that records the session `session_id`."""
        return f"{self.name}/{session_id}"


_EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd")

CLAUDE_CODE = Host(
    "claude-code", ".claude/settings.json", (*_EVENTS, "PostToolUseFailure"), can_prompt=True
)
CODEX = Host("codex", ".codex/hooks.json", (*_EVENTS, "PermissionRequest"), can_prompt=False)
HOSTS = {host.name: host for host in (CLAUDE_CODE, CODEX)}
