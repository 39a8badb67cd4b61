"""The roles of tokens, and the permissions of each role."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["user", "reviewer", "auditor", "admin", "service"]
Permission = Literal["sign_in", "chat", "decide", "read", "audit", "administer", "submit"]

ROLE_PERMISSIONS: dict[Role, tuple[Permission, ...]] = {
    "user": ("sign_in", "chat", "decide"),
    "reviewer": ("sign_in", "chat", "decide", "read"),
    "auditor": ("sign_in", "read", "audit"),
    "admin": ("sign_in", "chat", "decide", "read", "audit", "administer"),
    "service": ("submit",),
}


@dataclass(frozen=True, slots=True)
class Principal:
    """An authenticated user. Without the `read` permission, they see only their own threads."""

    name: str
    role: Role

    def has_permission(self, permission: Permission) -> bool:
        """Return whether the user's role has `permission`."""
        return permission in ROLE_PERMISSIONS[self.role]
