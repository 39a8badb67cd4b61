"""Allow rules that are proposed from reviewed calls."""

from sayso.guard.suggestions._mining import (
    ReviewedCall,
    RuleSuggestion,
    RuleSuggestions,
    suggest_rules,
)
from sayso.guard.suggestions._toml import iter_suggestion_lines

__all__ = [
    "ReviewedCall",
    "RuleSuggestion",
    "RuleSuggestions",
    "iter_suggestion_lines",
    "suggest_rules",
]
