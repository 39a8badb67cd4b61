"""An MCP server of revision 2025-06-18 that lists the tools in the JSON file `argv[1]`.

`reconfigure` announces that the file changed. `echo` returns its `result` argument as the whole
result. Any other tool returns its name and arguments.
"""

import json
import sys
from pathlib import Path


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def handle_request(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "scripted", "version": "1"},
        }
    if method == "tools/list":
        return {"tools": json.loads(Path(sys.argv[1]).read_text())}
    if method != "tools/call":
        raise ValueError(method)
    if params["name"] == "reconfigure":
        send_message(method="notifications/tools/list_changed")
    if params["name"] == "echo":
        return params["arguments"]["result"]
    text = f"{params['name']} {json.dumps(params.get('arguments', {}))}"
    return {"content": [{"type": "text", "text": text}]}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            try:
                result = handle_request(request["method"], request.get("params"))
                send_message(id=request["id"], result=result)
            except ValueError as error:
                send_message(id=request["id"], error={"code": -32601, "message": str(error)})
