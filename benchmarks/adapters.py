"""The latency that each adapter adds to a call that an allow rule clears.

    python -m benchmarks.adapters [--calls 300] [--only NAME ...]

Each adapter runs a tool that does nothing, with and without sayso, in turns. The store is a SQLite
file, and models are scripted. An SDK's sample is a whole run with one call, in a new thread. The
proxy's is one request on stdio, beside the same request sent straight to the server. An HTTP sample
is a check, a claim and a report. A hook sample is both hook processes of one shell command, with
their start, under the starting policy and in one long session with 4,000 characters in each result.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

import numpy as np

WARM_UP_CALLS = 20
SAYSO = [sys.executable, "-c", "from sayso.cli.main import main; main()"]
POLICY = '[[rules]]\ntool = "look_up"\naction = "allow"\n'
MCP_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("orders", log_level="ERROR")
server.add_tool(lambda order: "shipped", name="look_up")
server.run()
"""

# Makes call number N and returns its result. An adapter yields one without sayso and one with it.
MakeCall = Callable[[int], Awaitable[str]]
Variants = AsyncIterator[tuple[MakeCall, MakeCall]]


def look_up(order: int) -> str:
    """Return an order's status."""
    return "shipped"


@asynccontextmanager
async def start_pydantic_ai(policy: Path, store: Path) -> Variants:
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from sayso.adapters.pydantic_ai import GuardCapability

    async def get_reply(messages, _):
        content = messages[-1].parts[-1].content
        is_first = len(messages) == 1
        return ModelResponse(
            [ToolCallPart("look_up", {"order": int(content)}) if is_first else TextPart(content)]
        )

    def create_variant(*capabilities) -> MakeCall:
        agent = Agent(FunctionModel(get_reply), tools=[look_up], capabilities=capabilities)

        async def make_call(number: int) -> str:
            return (await agent.run(str(number))).output

        return make_call

    with GuardCapability(policy=policy, store=store) as guard:
        yield create_variant(), create_variant(guard)


@asynccontextmanager
async def start_openai_agents(policy: Path, store: Path) -> Variants:
    from agents import Agent, Runner, function_tool, set_tracing_disabled
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    from sayso.adapters.openai_agents import AgentGuard

    def create_variant(agent: Agent) -> MakeCall:
        async def make_call(number: int) -> str:
            proposal = function_call("look_up", {"order": number}, call_id=uuid4().hex)
            echo = ModelStep.respond(lambda call: [assistant_message(call.input[-1]["output"])])
            agent.model = ScriptedModel([[proposal], echo])
            return (await Runner.run(agent, "Look it up", context=f"t{number}")).final_output

        return make_call

    set_tracing_disabled(True)
    plain, guarded = (Agent("clerk", tools=[function_tool(look_up)]) for _ in range(2))
    with AgentGuard(guarded, thread=str, policy=policy, store=store):
        yield create_variant(plain), create_variant(guarded)


@asynccontextmanager
async def start_mcp_proxy(policy: Path, store: Path) -> Variants:
    from mcp import Client, StdioServerParameters

    def create_client(*arguments: str) -> Client:
        return Client(
            StdioServerParameters(
                command=sys.executable, args=list(arguments), env=dict(os.environ)
            )
        )

    def create_variant(client: Client) -> MakeCall:
        async def make_call(number: int) -> str:
            return (await client.call_tool("look_up", {"order": str(number)})).content[0].text

        return make_call

    servers = store.with_name("mcp.json")
    server = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
    servers.write_text(json.dumps({"mcpServers": {"orders": server}}))
    command = ["-c", "from sayso.cli.main import main; main()", "proxy"]
    options = [f"--mcp={servers}", f"--policy={policy}", f"--store={store}"]
    async with (
        create_client("-c", MCP_SERVER) as direct,
        create_client(*command, *options) as proxy,
    ):
        yield create_variant(direct), create_variant(proxy)


async def look_up_directly(number: int) -> str:
    return look_up(number)


@asynccontextmanager
async def start_http(policy: Path, store: Path) -> Variants:
    import httpx

    from sayso.gate import Store
    from sayso.web import Tokens
    from tests.support.server_process import run_server_process

    async def make_call(number: int) -> str:
        request = {"thread": f"t{number}", "tool": "look_up", "args": {"order": number}}
        messages = [{"role": "user", "content": "Look it up"}]
        request |= {"idempotency_key": "k", "messages": messages}
        path = f"/api/calls/{client.post('/api/calls', json=request).json()['id']}"
        result = look_up(**client.post(f"{path}/claim").json()["args"])
        return client.post(f"{path}/result", json={"result": result}).json()["result"]["content"]

    (tools := store.with_name("tools.json")).write_text('{"look_up": {"type": "object"}}')
    with Store(store) as opened_store:
        headers = {"Authorization": f"Bearer {Tokens(opened_store).create('shop', 'service')}"}
    command = [*SAYSO, "serve", f"--tools={tools}", f"--policy={policy}", f"--store={store}"]
    with (
        run_server_process([*command, "--port"], stdout=subprocess.DEVNULL) as url,
        httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client,
    ):
        yield look_up_directly, make_call


@asynccontextmanager
async def start_hook(_: Path, store: Path) -> Variants:
    def run_command(*arguments: str) -> None:
        command = [*SAYSO, "hook", *arguments, "claude-code", f"--project={project}"]
        subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)

    def run_hook(name: str, **fields: object) -> bytes:
        event = json.dumps({"hook_event_name": name, "session_id": "s", **fields}).encode()
        command = hooks[name][0]["hooks"][0]["command"]
        return subprocess.check_output(command, shell=True, input=event, env=env)

    async def make_call(number: int) -> str:
        call = {"tool_name": "Bash", "tool_input": {"command": f"cat src/{number}.py"}}
        call["tool_use_id"] = str(number)
        assert b'"allow"' in run_hook("PreToolUse", **call)
        run_hook("PostToolUse", **call, tool_response=f"# {number}\n{source}")
        return look_up(number)

    project, source = store.parent, Path(__file__).read_text()[:4000]
    env = os.environ | {"XDG_STATE_HOME": str(project), "SAYSO_STORE": str(store)}
    run_command("install")
    hooks = json.loads((project / ".claude" / "settings.json").read_text())["hooks"]
    try:
        run_hook("UserPromptSubmit", prompt="Read the source")
        yield look_up_directly, make_call
    finally:
        run_command("stop")


ADAPTERS = {
    "pydantic-ai": start_pydantic_ai,
    "openai-agents": start_openai_agents,
    "mcp-proxy": start_mcp_proxy,
    "http": start_http,
    "hook": start_hook,
}


async def measure_milliseconds(name: str, call_count: int) -> np.ndarray:
    """Return one row for each call: its time without sayso, and with it."""
    samples = np.empty((WARM_UP_CALLS + call_count, 2))
    with tempfile.TemporaryDirectory() as directory:
        (policy := Path(directory, "policy.toml")).write_text(POLICY)
        async with ADAPTERS[name](policy, Path(directory, "sayso.db")) as variants:
            for number in range(len(samples)):
                for column, make_call in enumerate(variants):
                    start = time.perf_counter()
                    result = await make_call(number)
                    samples[number, column] = 1000 * (time.perf_counter() - start)
                    assert result == "shipped", result
    return samples[WARM_UP_CALLS:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--only", nargs="+", choices=ADAPTERS, default=list(ADAPTERS))
    options = parser.parse_args()
    print("| Adapter | Without sayso, median ms | With sayso | Added, median | Added, p95 |")
    print("|---|---|---|---|---|")
    for name in options.only:
        plain, guarded = asyncio.run(measure_milliseconds(name, options.calls)).T
        figures = (np.median(plain), np.median(guarded), *np.percentile(guarded - plain, [50, 95]))
        print(f"| {name} | {' | '.join(f'{figure:.1f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
