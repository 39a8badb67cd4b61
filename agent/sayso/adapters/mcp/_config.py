"""Reads an `mcpServers` file, as MCP clients write it."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from sayso.adapters.mcp._variables import VariableExpander
from sayso.guard.errors import InputError, format_validation_error

_MAX_FILE_BYTES = 1_000_000
_MAX_SERVERS = 100

ConfigSource = str | Path | Mapping[str, Any]

# Each pattern matches strings first, so that their content is left unchanged.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/|(/\*.*)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING}|[\[{{,]\s*+,)|,(?=\s*+[\]}}])")


class ServerConfig(BaseModel):
    """A command to start, or a URL. Unknown keys, such as `autoApprove`, are ignored."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: str | None = None
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str = "."
    env_file: str | None = Field(None, validation_alias=AliasChoices("envFile", "env_file"))
    url: str | None = Field(None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = Field(default_factory=dict)
    disabled: bool = False

    @field_validator("env", mode="before")
    @classmethod
    def _convert_env_values(cls, env: Any) -> Any:
        """A boolean becomes its JSON text, and null leaves the variable unset."""
        if not isinstance(env, Mapping):
            return env
        return {
            name: json.dumps(value) if isinstance(value, bool) else value
            for name, value in env.items()
            if value is not None
        }

    @model_validator(mode="after")
    def _require_command_or_url(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('set either "command" or "url"')
        return self


def read_server_configs(source: ConfigSource) -> dict[str, ServerConfig]:
    """Return the enabled servers, with variables expanded and paths relative to the file."""
    if isinstance(source, Mapping):
        label, directory, content = "mcp", Path.cwd(), source
    else:
        path = Path(source).expanduser()
        label, directory, content = str(source), path.absolute().parent, _read_jsonc_file(path)
    if isinstance(content, Mapping) and "mcpServers" not in content:
        # VS Code's settings.json nests the configuration under "mcp".
        content = content.get("mcp", content)
    entries = (
        content.get("mcpServers", content.get("servers")) if isinstance(content, Mapping) else None
    )
    if not isinstance(entries, Mapping):
        raise InputError(f'{label}: expected {{"mcpServers": {{"NAME": {{"command": ...}}}}}}')
    if len(entries) > _MAX_SERVERS:
        raise InputError(f"{label}: {len(entries):,} servers; the limit is {_MAX_SERVERS}")
    expander, servers = VariableExpander(directory, content.get("inputs")), {}
    for name, entry in entries.items():
        try:
            if not (server := ServerConfig.model_validate(entry)).disabled:
                server = ServerConfig.model_validate(expander.expand_variables(server.model_dump()))
                servers[name] = _resolve_cwd_and_load_env_file(server, directory)
        except (ValidationError, InputError) as error:
            cause = format_validation_error(error) if isinstance(error, ValidationError) else error
            raise InputError(f'{label}: server "{name}": {cause}') from None
    return servers


def _resolve_cwd_and_load_env_file(server: ServerConfig, directory: Path) -> ServerConfig:
    """Make `cwd` absolute, and merge `env_file` into `env`, which takes precedence."""
    env = server.env
    if server.env_file:
        from dotenv import dotenv_values

        path = directory / server.env_file
        try:
            with path.open(encoding="utf-8-sig") as stream:
                env = {k: v for k, v in dotenv_values(stream=stream).items() if v is not None} | env
        except OSError as error:
            raise InputError(f"envFile {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"envFile {path}: not UTF-8 text; save it as UTF-8") from None
    return server.model_copy(update={"cwd": str(directory / server.cwd), "env": env})


def _read_jsonc_file(path: Path) -> Any:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"larger than {_MAX_FILE_BYTES:,} bytes")
        text = _strip_jsonc(path.read_text(encoding="utf-8-sig"))
        return json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path} line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    except (InputError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def _strip_jsonc(text: str) -> str:
    """Remove comments and trailing commas. Line numbers are preserved for error messages."""
    text = _COMMENT.sub(lambda m: m[1] or m[2] or " " + "\n" * m[0].count("\n"), text)
    return _TRAILING_COMMA.sub(lambda m: m[1] or "", text)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f'"{key}" occurs {count} times; keep one')
    return dict(pairs)
