"""Real provider clients, against a loopback server that refuses what the APIs refuse."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

from sayso.agent import GuardNodes, GuardState
from sayso.agent._providers.capabilities import Capabilities
from sayso.agent._providers.names import encode_tool_name
from sayso.agent._providers.prompts import render_prompt
from sayso.guard import Policy, Rule
from tests.support.integrations import INTEGRATIONS, build_guarded_agent

OPTIONS = {"store": ":memory:", "learn": False}
PNG = "iVBORw0KGgo="
IMAGE = {"type": "image", "base64": PNG, "mime_type": "image/png"}
every_integration = pytest.mark.parametrize("integration", INTEGRATIONS)


class ChatCompletionsHandler(BaseHTTPRequestHandler):
    """Calls the last tool in reply to a thread's first message, and then says "Done."."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        self.server.requests.append(request := json.loads(body))
        is_refused = self.server.is_refused(body) or not is_valid_request(request)
        message, finish_reason = {"role": "assistant", "content": "Done."}, "stop"
        if len(request["messages"]) == 1:
            function = {"name": request["tools"][-1]["function"]["name"], "arguments": "{}"}
            calls = [{"id": "c1", "type": "function", "function": function}]
            message, finish_reason = {"role": "assistant", "tool_calls": calls}, "tool_calls"
        reply = {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}
        self.send_response(400 if is_refused else 200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"message": "no"}} if is_refused else reply).encode())

    def log_message(self, *_):
        pass


def is_valid_request(request):
    calls = [call for message in request["messages"] for call in message.get("tool_calls", ())]
    names = [entry["function"]["name"] for entry in (*request["tools"], *calls)]
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    parts = [part for result in results if isinstance(result, list) for part in result]
    has_valid_names = all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    return has_valid_names and all(results) and all(part["type"] == "text" for part in parts)


@pytest.fixture
def provider():
    with HTTPServer(("127.0.0.1", 0), ChatCompletionsHandler) as server:
        server.requests, server.is_refused = [], lambda body: False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.model = ChatOpenAI(model="m", base_url=url, api_key="none", max_retries=0)
        yield server
        server.shutdown()


def create_agent(integration, model, tools, **options):
    if integration != "nodes":
        return build_guarded_agent(integration, model, tools, **OPTIONS, **options)
    nodes, builder = GuardNodes(model, tools, **OPTIONS, **options), StateGraph(GuardState)
    builder.add_node("model", nodes.model)
    builder.add_edge(START, "guard")
    builder.add_edge("model", "guard")
    for name in ("guard", "ask", "escalate", "tools"):
        builder.add_node(name, getattr(nodes, name))
        builder.add_conditional_edges(name, nodes.route)
    return nodes.wrap(builder.compile())


def run_tool(integration, provider, result, name="export"):
    tool = StructuredTool.from_function(lambda: result, name=name, description="Exports.")
    policy = Policy(rules=[Rule(tool=name, action="allow")])
    with create_agent(integration, provider.model, [tool], policy=policy) as agent:
        return agent.send("t", "Export")


@every_integration
@pytest.mark.parametrize("name", ["orders.list", "é/" + "long_" * 20])
def test_send_tool_with_refused_name_runs_under_its_rule(provider, integration, name):
    assert run_tool(integration, provider, "3 orders", name).reply == "Done."
    assert provider.requests[-1]["messages"][-1]["content"] == "3 orders"


def test_encode_tool_name_similar_names_stay_distinct():
    names = ["a.b", "a_b", "a/b", "a" * 64 + "1", "a" * 64 + "2"]
    assert len(set(map(encode_tool_name, names))) == len(names)


@every_integration
def test_send_image_result_is_sent_in_following_user_message(provider, integration):
    assert run_tool(integration, provider, [IMAGE]).reply == "Done."
    attachment = provider.requests[-1]["messages"][-1]
    assert attachment["role"] == "user"
    assert attachment["content"][1]["image_url"]["url"] == f"data:image/png;base64,{PNG}"


@every_integration
def test_send_refused_image_is_replaced_with_description(provider, integration):
    provider.is_refused = lambda body: PNG in body
    assert run_tool(integration, provider, [IMAGE]).reply == "Done."
    assert "image/png, 8 bytes" in provider.requests[-1]["messages"][-1]["content"]


@every_integration
def test_send_result_over_context_limit_is_truncated(provider, integration):
    provider.is_refused = lambda body: len(body) > 50_000
    assert run_tool(integration, provider, "a" * 200_000).reply == "Done."
    expected = "a" * 10_000 + "\n[Truncated from 200,000 characters.]"
    assert provider.requests[-1]["messages"][-1]["content"] == expected


def test_send_refusal_with_no_simpler_prompt_is_not_retried(provider):
    provider.is_refused = lambda body: "saved" in body
    with pytest.raises(Exception, match="400"):
        run_tool("agent", provider, "saved")
    assert len(provider.requests) == 2


@every_integration
def test_send_after_tool_change_offers_current_tools(provider, mcp_server, integration):
    with create_agent(
        integration, provider.model, mcp_server.start_server({"name": "old"}).tools
    ) as agent:
        mcp_server.announce_tools({"name": "new.tool"})
        assert [review.tool for review in agent.send("t", "Go").pending] == ["new.tool"]
    names = [tool["function"]["name"] for tool in provider.requests[0]["tools"]]
    assert names == ["reconfigure", encode_tool_name("new.tool")]


def create_payload(api, content, **options):
    model = ChatOpenAI(model="m", api_key="none", use_responses_api=api == "responses")
    if api == "anthropic":
        model = ChatAnthropic(model="m", api_key="none", max_tokens=1)
    reply = AIMessage("", tool_calls=[{"name": "export", "args": {}, "id": "c1"}])
    messages = [HumanMessage("Go"), reply, ToolMessage(content, tool_call_id="c1")]
    prompt = render_prompt(messages, Capabilities.from_model(model, **options))
    return model._get_request_payload(prompt)


def get_result_text(payload):
    message = payload.get("messages", payload.get("input"))[-1]
    content = message.get("output") or message["content"]
    if message.get("role") == "user":
        content = content[0]["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


@pytest.mark.parametrize("api", ["chat_completions", "responses", "anthropic"])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([], "[empty]"),
        (" ", "[empty]"),
        ([{"type": "text", "text": ""}], "[empty]"),
        (["a", {"type": "text", "text": " "}, "b"], "ab"),
        ([{"type": "file", "url": "shop://1", "mime_type": "text/csv"}], "text/csv, shop://1"),
        ([{"type": "image", "url": "file:///a.png"}], "file:///a.png"),
        ([IMAGE | {"mime_type": "image/tiff"}], "Image not shown"),
        ([{"type": "file", "base64": "AAAA", "mime_type": "audio/wav"}], "Audio not shown"),
        ([{"type": "file", "base64": "YSxi", "mime_type": "text/csv"}], "a,b"),
        ([{"type": "file", "name": "a.txt"}], "a.txt"),
        ([{"type": "text", "value": 71}], "71"),
        ([{"type": "text", "text": "a\ud800"}], "a?"),
    ],
)
def test_render_prompt_sends_unsupported_content_as_text(api, content, expected):
    assert expected in get_result_text(create_payload(api, content))


def test_render_prompt_keeps_image_in_anthropic_tool_result():
    (result,) = create_payload("anthropic", [IMAGE], can_retry=False)["messages"][-1]["content"]
    assert result["content"][0]["source"]["data"] == PNG


def test_render_prompt_without_retry_describes_corrupt_image():
    payload = create_payload("anthropic", [IMAGE | {"base64": "AAAA"}], can_retry=False)
    assert "Image not shown" in get_result_text(payload)


@pytest.mark.parametrize("text", ["Paid.", "", " \n", "é\ud800"])
@pytest.mark.parametrize("name", ["pay", "bank.pay", ""])
def test_render_prompt_renders_a_message_independently_of_other_messages(text, name):
    call = {"name": name, "args": {}, "id": "1"}
    capabilities = Capabilities("chat_completions")
    for message in (
        HumanMessage(text),
        AIMessage(text),
        AIMessage(text, tool_calls=[call]),
        ToolMessage(text, tool_call_id="1", name=name),
    ):
        after_blank_message = render_prompt([HumanMessage(" "), message], capabilities)
        assert render_prompt([message], capabilities) == after_blank_message[1:]
