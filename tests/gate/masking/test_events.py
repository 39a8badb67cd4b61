from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel, Field

from sayso.agent.events import Token
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy
from tests.support.integrations import INTEGRATIONS, build_guarded_agent

SECRET = "Zq7hunter2"


class Account(BaseModel):
    api_key: str


def log_in(password: str) -> str:
    """Log in."""


def sync(account: Account) -> str:
    """Synchronize an account."""


def unlock(word: Annotated[str, Field(json_schema_extra={"format": "password"})]) -> str:
    """Unlock a door."""


def connect(connection_string: str) -> str:
    """Connect to a database."""


def search(query: str, page_token: str = "", use_auth: bool = False) -> str:
    """Search."""


def stream_texts(tool, args, integration="agent", **options):
    reply = AIMessage(f"Using {SECRET} now", tool_calls=[call(tool.__name__, **args) | {"id": "1"}])
    with build_guarded_agent(
        integration, ScriptedModel([reply]), [tool], store=":memory:", learn=False, **options
    ) as agent:
        return [event.text for event in agent.stream("t", "Go") if isinstance(event, Token)]


@pytest.mark.parametrize("integration", INTEGRATIONS)
def test_stream_secret_of_same_reply_is_masked(integration):
    assert stream_texts(log_in, {"password": SECRET}, integration) == ["Using [secret 1] now"]


@pytest.mark.parametrize(
    ("tool", "args", "policy"),
    [
        (sync, {"account": {"api_key": SECRET}}, Policy()),
        (unlock, {"word": SECRET}, Policy()),
        (connect, {"connection_string": f"mysql://ana:{SECRET}@db.test"}, Policy()),
        (search, {"query": SECRET}, Policy(tools={"search": {"secret": ["query"]}})),
    ],
)
def test_stream_any_declared_secret_is_masked(tool, args, policy):
    assert stream_texts(tool, args, policy=policy) == ["Using [secret 1] now"]


def test_stream_without_secret_arguments_is_incremental():
    assert stream_texts(search, {"query": "tea"}) == ["Using", f" {SECRET}", " now"]
