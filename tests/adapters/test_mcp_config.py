import json

import pytest

from sayso.adapters.mcp._config import read_server_configs
from sayso.guard.errors import InputError


def write_and_read_config(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mcp.json").write_text(text, encoding=encoding)
    return read_server_configs(tmp_path / "mcp.json")


@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_read_server_configs_other_client_formats_are_accepted(tmp_path, monkeypatch, key):
    monkeypatch.setenv("TOKEN", "s3")
    env = {"A": "${TOKEN}", "B": "x${env:TOKEN}", "C": "${UNSET:-a:b}", "D": 8, "E": True}
    servers = {
        "on": {"command": "run", "args": ["--port", 80], "env": env, "alwaysAllow": ["x"]},
        "off": {"command": "${UNSET}", "disabled": True},
    }
    (server,) = write_and_read_config(tmp_path, json.dumps({key: servers}), "utf-8-sig").values()
    assert server.args == ["--port", "80"]
    assert server.cwd == str(tmp_path)
    assert server.env == {"A": "s3", "B": "xs3", "C": "a:b", "D": "8", "E": "true"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1"),
        ('/* a\nnote */ {"mcpServers": {\n,}}', "line 3: not valid JSON"),
        ('{"mcpServers": {}} /* unclosed', "line 1: not valid JSON"),
        ('{"servers": {"a": {"command": "${input:api-key}"}}}', "API_KEY is not set.*input"),
        ('{"servers": {"a": {"command": "${config:a.b}"}}}', "only an editor can resolve"),
        ('{"servers": {"a": {"command": "x", "envFile": "no.env"}}}', "no.env: No such file"),
        ("[]", "expected .*mcpServers"),
        ('{"mcpservers": {}}', "expected .*mcpServers"),
        ('{"mcpServers": {"a": {"cmd": "x"}}}', 'server "a": set either "command" or "url"'),
        ('{"mcpServers": {"a": {"command": "x", "args": "-v"}}}', 'server "a": args'),
        ('{"mcpServers": {"a": {"command": "${UNSET}"}}}', "variable UNSET is not set"),
        ('{"mcpServers": {"a": {}, "a": {}}}', '"a" occurs 2 times'),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * 1_000_001, "larger than", id="large"),
    ],
)
def test_read_server_configs_invalid_file_raises_with_path_and_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"mcp.json.*{cause}"):
        write_and_read_config(tmp_path, text)


def test_read_server_configs_missing_file_raises_with_path(tmp_path):
    with pytest.raises(InputError, match=r"absent\.json: No such file"):
        read_server_configs(tmp_path / "absent.json")


def test_read_server_configs_ignores_comments_and_trailing_commas(tmp_path):
    text = """// "header
    {"mcp": {"servers": { /* a, } */
      "a": {"serverUrl": "http://localhost/*x*/,}", "args": ["\\\\", "\\"//",], // note
    },},}}"""
    (server,) = write_and_read_config(tmp_path, text).values()
    assert server.url == "http://localhost/*x*/,}"
    assert server.args == ["\\", '"//']


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${EMPTY:-x}", "x"),
        ("${env:EMPTY:-x}", "x"),
        ("${EMPTY}", ""),
        ("${UNSET:-${API_KEY}}/a", "k/a"),
        ("${API_KEY:-${UNSET}}", "k"),
        ('${UNSET:-{"a": 1}}', '{"a": 1}'),
        ("${input:api-key}", "k"),
        ("${input:region}", "eu"),
        ("${workspaceFolder}${/}a", "ROOT/a"),
        ("${userHome}", "ROOT/home"),
        ("$API_KEY ${", "$API_KEY ${"),
    ],
)
def test_read_server_configs_expands_variable(tmp_path, monkeypatch, text, expected):
    for name, value in {"EMPTY": "", "API_KEY": "k", "HOME": f"{tmp_path}/home"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("REGION", raising=False)
    (directory := tmp_path / ".vscode").mkdir()
    servers = {"a": {"command": "run", "args": [text]}}
    content = {"inputs": [{"id": "region", "default": "eu"}], "servers": servers}
    (server,) = write_and_read_config(directory, json.dumps(content)).values()
    assert server.args == [expected.replace("ROOT", str(tmp_path))]


def test_read_server_configs_env_overrides_env_file(tmp_path):
    (tmp_path / ".env").write_text('# note\nA="from file"\nB=from file\n')
    entry = {"command": "run", "envFile": "${workspaceFolder}/.env", "env": {"B": "b", "C": None}}
    (server,) = write_and_read_config(tmp_path, json.dumps({"servers": {"a": entry}})).values()
    assert server.env == {"A": "from file", "B": "b"}
