"""Which content a model's API accepts in a tool result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from sayso.agent._compat import unwrap_model, uses_responses_api
from sayso.agent._providers.media import Media

Api = Literal["chat_completions", "responses", "anthropic", "other"]

_NATIVE_BLOCK_TYPES: dict[Api, tuple[str, ...]] = {
    "chat_completions": (),
    "responses": ("custom_tool_call_output", "computer_call_output"),
    "anthropic": ("search_result", "tool_result", "tool_reference", "document"),
    "other": ("search_result", "json", "media"),
}


@dataclass(frozen=True, slots=True)
class Capabilities:
    """`profile` is LangChain's. Without `can_retry`, media that might be refused is not sent."""

    api: Api
    profile: Mapping[str, Any] = field(default_factory=dict)
    can_retry: bool = True

    @classmethod
    def from_model(cls, model: Any, *, can_retry: bool = True) -> Self:
        model = unwrap_model(model)
        # Classes are compared by name, because the providers' packages are optional.
        class_names = {base.__name__ for base in type(model).__mro__}
        api: Api = "anthropic" if "ChatAnthropic" in class_names else "other"
        if "BaseChatOpenAI" in class_names:
            api = "responses" if uses_responses_api(model) else "chat_completions"
        return cls(api, getattr(model, "profile", None) or {}, can_retry)

    def is_native_block(self, block: Mapping[str, Any]) -> bool:
        """Whether `block` is in the provider's native format, and so is sent unchanged."""
        block_type = block.get("type")
        if block_type in ("search_result", "document") and "source" not in block:
            return False
        return block_type in _NATIVE_BLOCK_TYPES[self.api]

    def accepts_media(self, media: Media) -> bool:
        if media.url and not media.url.startswith(("https://", "http://", "gs://")):
            return False
        modality = "pdf" if media.kind == "file" else media.kind
        is_supported = self.profile.get(f"{modality}_inputs")
        if self.api == "other":
            return is_supported is not False and media.decode_text() is None
        if modality == "video" or (media.data and not media.has_supported_mime_type()):
            return False
        if modality == "audio":
            is_supported = bool(is_supported and media.data and self.api == "chat_completions")
        elif media.url and modality == "pdf":
            if self.api == "chat_completions" or media.mime_type != "application/pdf":
                return False
        elif media.file_id and modality == "image" and self.api != "anthropic":
            return False
        if self.can_retry:
            return is_supported is not False
        is_supported = self.api == "anthropic" if is_supported is None else is_supported
        return bool(is_supported) and media.has_valid_magic_bytes()
