"""A model's server on loopback, which speaks OpenAI's and Anthropic's APIs from a script."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ERROR_BODY = {"type": "error", "error": {"type": "api_error", "message": "not now"}}


@dataclass
class ScriptedReply:
    """`cut` ends the stream after `text` and the first piece of `pieces`: "close" ends the response
    properly, "drop" drops the connection, "length" reports the token limit, "error" sends an error
    event, and "hang" sends nothing more until the server closes."""

    text: str = ""
    tool: str = ""
    pieces: tuple = ()
    cut: str = ""
    pause: float = 0


class ProviderServer(ThreadingHTTPServer):
    """`script` holds replies and HTTP statuses. Its last item is repeated."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.headers = [], [], []
        self.is_closed = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def get_base_url(self, provider):
        return f"{self.url}/v1" if provider == "openai" else self.url

    def flags(self, provider="openai"):
        return ["--model", f"{provider}:small", "--base-url", self.get_base_url(provider)]

    def close(self):
        self.is_closed.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append(request)
        server.headers.append(str(self.headers))
        reply = server.script.pop(0) if len(server.script) > 1 else server.script[0]
        self.close_connection = True
        if isinstance(reply, int):
            body = json.dumps({"error": {"message": "not\nnow", "type": "error"}}).encode()
            self.start(reply, {"content-length": len(body), "retry-after-ms": 1})
            self.wfile.write(body)
            return
        if not request.get("stream"):
            build_body = anthropic_body if self.path.endswith("/messages") else openai_body
            build_body = decision_body if self.path.endswith("/decisions") else build_body
            server.is_closed.wait(None if reply.cut == "hang" else reply.pause)
            body = json.dumps(build_body(reply)).encode()
            with suppress(OSError):
                self.start(200, {"content-type": "application/json", "content-length": len(body)})
                self.wfile.write(body)
            return
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        speak = anthropic if self.path.endswith("/messages") else openai
        with suppress(OSError):
            for event in speak(reply, len(server.requests)):
                self.write_chunk(event)
                time.sleep(reply.pause)
            if reply.cut == "error":
                self.write_chunk(f"event: error\ndata: {json.dumps(ERROR_BODY)}\n\n")
            if reply.cut == "hang":
                server.is_closed.wait()
            if reply.cut != "drop":
                self.wfile.write(b"0\r\n\r\n")

    def write_chunk(self, text):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))

    def start(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()


def words(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def openai_body(reply):
    message = {"role": "assistant", "content": reply.text}
    if reply.tool:
        function = {"name": reply.tool, "arguments": "".join(reply.pieces)}
        message["tool_calls"] = [{"id": "c", "type": "function", "function": function}]
    finish_reason = reply.cut or ("tool_calls" if reply.tool else "stop")
    return {
        "id": "r",
        "model": "small",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def decision_body(reply):
    answer = {"name": "allow", "type": "predicate", "probability": float(reply.text)}
    usage = {"input_tokens": 100, "output_tokens": 1, "total_tokens": 101}
    return {"model": "small", "answers": [answer], "usage": usage}


def anthropic_body(reply):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    if reply.tool:
        arguments = json.loads("".join(reply.pieces))
        content.append({"type": "tool_use", "id": "c", "name": reply.tool, "input": arguments})
    return {
        "id": "r",
        "type": "message",
        "role": "assistant",
        "model": "small",
        "content": content,
        "stop_reason": "max_tokens" if reply.cut else "tool_use" if reply.tool else "end_turn",
        "usage": {"input_tokens": 100, "output_tokens": 10},
    }


def openai(reply, number):
    def event(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return f"data: {json.dumps({'id': f'r{number}', 'choices': [choice]})}\n\n"

    yield event({"role": "assistant", "content": ""})
    yield from (event({"content": word}) for word in words(reply.text))
    if reply.tool:
        start = {"name": reply.tool, "arguments": ""}
        yield event({"tool_calls": [{"index": 0, "id": f"c{number}", "function": start}]})
    for piece in reply.pieces[: 1 if reply.cut else None]:
        yield event({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    if reply.cut in ("", "length"):
        yield event({}, reply.cut or ("tool_calls" if reply.tool else "stop"))
        yield "data: [DONE]\n\n"


def anthropic(reply, number):
    def event(kind, **body):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **body})}\n\n"

    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"r{number}", "role": "assistant", "model": "small", "content": []}
    yield event("message_start", message=message | {"usage": usage})
    yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for word in words(reply.text):
        yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
    if reply.tool:
        block = {"type": "tool_use", "id": f"c{number}", "name": reply.tool, "input": {}}
        yield event("content_block_start", index=1, content_block=block)
    for piece in reply.pieces[: 1 if reply.cut else None]:
        delta = {"type": "input_json_delta", "partial_json": piece}
        yield event("content_block_delta", index=1, delta=delta)
    if reply.cut in ("", "length"):
        stop = "max_tokens" if reply.cut else "tool_use" if reply.tool else "end_turn"
        yield event("message_delta", delta={"stop_reason": stop}, usage=usage)
        yield event("message_stop")
