"""A service that uses the HTTP API of a server on loopback."""

import json
from contextlib import ExitStack, suppress
from uuid import uuid4

from sayso.gate import Gate, NotFound
from sayso.web import Tokens
from tests.adapters.drivers import REQUEST, USER, Driver
from tests.adapters.payment_server import SCHEMA, record_payment
from tests.support.web_server import start_web_server


class HttpDriver(Driver):
    source = "http"

    def start(self):
        self._resources, self._request_path = ExitStack(), self.directory / "request.json"
        self._messages = [{"role": "user", "content": REQUEST}]
        options = {"policy": self.policy, "store": self.store_location, "learn": False}
        gate = self._resources.enter_context(Gate({"pay": SCHEMA}, source="http", **options))
        with suppress(NotFound):
            Tokens(gate.store).revoke("billing")
        tokens = {"billing": Tokens(gate.store).create("billing", "service")}
        self._server = self._resources.enter_context(
            start_web_server(gate.store, tokens, gate=gate)
        )
        return gate

    def submit(self, **args):
        request = {"thread": "t", "tool": "pay", "args": args, "idempotency_key": uuid4().hex}
        self._request_path.write_text(json.dumps(request))
        return self.resume()

    def resume(self):
        request = json.loads(self._request_path.read_text())
        call = self._post("", **request, user=USER, messages=self._messages)
        claim = self._post(f"/{call['id']}/claim")
        call = claim["call"] if "error" in claim else self._run_and_report(claim)
        if call["state"] == "started":
            return self.resume()
        content = call["result"] and call["result"]["content"]
        self._messages += [{"role": "tool", "content": content}] if content else []
        return content

    def close(self):
        self._resources.close()

    def _run_and_report(self, claim):
        try:
            outcome = {"result": record_payment(self.directory, **claim["args"])}
        except Exception as error:
            outcome = {"error": str(error)}
        return self._post(f"/{claim['id']}/result", attempt=claim["attempt"], **outcome)

    def _post(self, path, **body):
        return self._server.post("billing", f"/api/calls{path}", **body).json()
