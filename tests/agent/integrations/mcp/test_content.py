import pytest

from sayso.agent.testing import call

TEXT = {"type": "text", "text": "saved"}
LINK = {"type": "resource_link", "uri": "shop://1", "name": "a.csv"}


def create_text(text):
    return {"type": "text", "text": text}


def embed_resource(**fields):
    return {"type": "resource", "resource": {"uri": "shop://files/a", **fields}}


RESULTS = [
    ({"content": [LINK]}, [create_text('Resource link: {"name":"a.csv","uri":"shop://1"}')]),
    ({"content": [embed_resource(text="a,b")]}, [create_text("a,b")]),
    ({"content": [embed_resource(blob="YSxi", mimeType="text/csv")]}, [create_text("a,b")]),
    (
        {"content": [embed_resource(blob="AAAA", mimeType="application/zip")]},
        [{"type": "file", "mime_type": "application/zip", "base64": "AAAA", "filename": "a"}],
    ),
    (
        {"content": [TEXT, {"type": "audio", "data": "AAAA", "mimeType": "audio/ogg"}]},
        [TEXT, {"type": "file", "mime_type": "audio/ogg", "base64": "AAAA"}],
    ),
    ({"content": [], "structuredContent": {"id": "é"}}, [create_text('{"id": "é"}')]),
    ({"content": [TEXT], "structuredContent": {"id": 7}}, [TEXT, create_text('{"id": 7}')]),
    ({"content": [TEXT], "structuredContent": {"result": "saved"}}, [TEXT]),
    (
        {"content": [create_text('{"a":1}')], "structuredContent": {"a": 1}},
        [create_text('{"a":1}')],
    ),
    ({"content": [], "structuredContent": {"a": 1}, "isError": True}, [create_text('{"a": 1}')]),
]


def invoke_echo(tool, result):
    return tool.invoke(call("echo", result=result) | {"id": "1"})


@pytest.mark.parametrize(("result", "expected"), RESULTS)
def test_invoke_any_result_keeps_all_content(mcp_server, result, expected):
    message = invoke_echo(mcp_server.start_server({"name": "echo"}).tools[1], result)
    assert message.content == expected
    assert message.status == ("error" if result.get("isError") else "success")


def test_invoke_with_ecma_output_pattern_returns_result(mcp_server):
    schema = {"type": "object", "properties": {"name": {"pattern": r"^\p{L}+$"}}}
    tool = mcp_server.start_server({"name": "echo", "outputSchema": schema}).tools[1]
    message = invoke_echo(tool, {"content": [], "structuredContent": {"name": "Zoë"}})
    assert message.artifact == {"structured_content": {"name": "Zoë"}}
