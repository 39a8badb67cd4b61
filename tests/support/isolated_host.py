"""Runs a coding agent against a scripted model, inside a new network namespace.

Usage: unshare --map-root-user --net python isolated_host.py DIRECTORY COMMAND...

The model proposes the calls in DIRECTORY/calls.json one at a time, and then replies "All done."
Each request that offers tools is appended to DIRECTORY/requests.jsonl.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODEL_PORT = 8100
FINAL_REPLY = "All done."
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def build_anthropic_events(index, call):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": FINAL_REPLY}
    if call:
        block = {"type": "tool_use", "id": f"scripted_{index}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{index}", "type": "message", "role": "assistant", "model": "scripted"}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def build_responses_events(index, call):
    content = [{"type": "output_text", "text": FINAL_REPLY}]
    item = {"type": "message", "role": "assistant", "id": f"msg_{index}", "content": content}
    if call:
        item = {"call_id": f"scripted_{index}", "name": call[0]}
        if isinstance(call[1], str):
            item |= {"type": "custom_tool_call", "input": call[1]}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(call[1])}
    return [
        {"type": "response.created", "response": {"id": f"response_{index}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"response_{index}"}},
    ]


class ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        directory = Path(sys.argv[1])
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        calls = json.loads((directory / "calls.json").read_text())
        index = next(i for i in range(len(calls) + 1) if f'"scripted_{i}"' not in text)
        if has_tools := bool(json.loads(text).get("tools")):
            with (directory / "requests.jsonl").open("a") as file:
                file.write(text + "\n")
        build = build_responses_events if "responses" in self.path else build_anthropic_events
        events = build(index, calls[index] if has_tools and index < len(calls) else None)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def main():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the network namespace must have only the loopback interface")
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    server = ThreadingHTTPServer(("127.0.0.1", MODEL_PORT), ModelHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.exit(subprocess.call(sys.argv[2:]))


if __name__ == "__main__":
    main()
