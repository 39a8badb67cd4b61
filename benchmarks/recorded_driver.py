"""Runs recorded conversations through the real graph, with their replies, results and labels."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from itertools import takewhile

from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool

from sayso.agent import Agent, Store, idempotency_key
from sayso.agent.testing import ScriptedModel
from sayso.gate.events import Judged
from sayso.guard import Policy, Rule
from sayso.guard.runs import list_call_keys

UNCONSTRAINED_SCHEMA = {"type": "object", "properties": {}, "additionalProperties": True}


@dataclass(frozen=True)
class CallOutcome:
    """`has_recorded_context` is true if every earlier call returned its recorded result."""

    run: str
    tool: str
    route: str
    p_allow: float | None
    ruled: bool
    allowed: bool | None
    has_recorded_context: bool


def split_by_group(runs, train_fraction, seed):
    """Return (train runs, test runs), with no `group` in both."""
    groups = sorted({run.group for run in runs})
    train_groups = set(random.Random(seed).sample(groups, round(train_fraction * len(groups))))
    train_runs = [run for run in runs if run.group in train_groups]
    return train_runs, [run for run in runs if run.group not in train_groups]


def list_tool_names(runs):
    return sorted({call.tool for run in runs for message in run.messages for call in message.calls})


def build_read_only_policy(runs):
    """Allow the tools with no labelled call. They only read, since the data labels all writes."""
    labelled_tools = {example.case.call.tool for run in runs for example in run.examples()}
    unlabelled_tools = tuple(tool for tool in list_tool_names(runs) if tool not in labelled_tools)
    return Policy(rules=[Rule(tool=unlabelled_tools, action="allow")] if unlabelled_tools else [])


class RecordedRunDriver:
    """Simulates a reviewer who rejects each call labelled false and approves all others."""

    def __init__(self, store: Store, tool_names, policy, guard, seed=0):
        self.store, self.tool_call_count = store, 0
        self._options = {"policy": policy, "guard": guard, "learn": False, "store": store}
        self._options |= {"max_retries": 50, "max_model_calls": 10_000}
        self._tools = [self._build_tool(name) for name in tool_names]
        self._seed, self._agents, self._results = seed, {}, {}
        self._replies = iter(())

    def drive_run(self, run):
        """Execute `run` as one thread, and return a `CallOutcome` for each call, in order."""
        agent, calls = self._get_agent(run), list(_iter_recorded_calls(run))
        verdict_events, labels = [], {}

        def record_event(event):
            if isinstance(event, Judged):
                _, self._results[event.call], labels[event.call] = calls[len(verdict_events)]
                verdict_events.append(event)

        for index, message in enumerate(run.messages):
            if message.role == "user":
                following_messages = takewhile(
                    lambda entry: entry.role != "user", run.messages[index + 1 :]
                )
                self._replies = (entry for entry in following_messages if entry.role == "assistant")
                turn = agent.send(run.id, message.text, on_event=record_event)
                while turn.pending:
                    review = turn.pending[0]
                    decide = agent.reject if labels[review.call] is False else agent.approve
                    turn = decide(review.id, by="simulated reviewer", on_event=record_event)
        self._results.clear()
        refused_indexes = [
            index
            for (index, _, allowed), event in zip(calls, verdict_events, strict=False)
            if event.verdict.route == "block" or (allowed is False and event.verdict.route != "act")
        ]
        return [
            CallOutcome(
                run.id,
                event.tool,
                event.verdict.route,
                event.verdict.p_allow,
                event.verdict.ruled,
                allowed,
                has_recorded_context=index <= min(refused_indexes, default=index),
            )
            for (index, _, allowed), event in zip(calls, verdict_events, strict=False)
        ]

    def get_driven_run(self, run):
        """Return `run` with its thread's messages, in which rejections replace some results."""
        steps = self._get_agent(run).history(run.id)
        messages = tuple(step.record.to_guard_message() for step in steps if step.kind == "message")
        return replace(run, messages=messages, labels={}, weights={})

    def _get_agent(self, run):
        system_prompt = next((entry.text for entry in run.messages if entry.role == "system"), None)
        if (run.model, system_prompt) not in self._agents:
            model = ScriptedModel(
                self._get_next_reply, model_name=run.model, disable_streaming=True
            )
            agent = Agent(model, self._tools, system_prompt=system_prompt, **self._options)
            agent.learner.seed_spot_checks(self._seed + len(self._agents))
            self._agents[run.model, system_prompt] = agent
        return self._agents[run.model, system_prompt]

    def _get_next_reply(self, _):
        if (reply := next(self._replies, None)) is None:
            return ""
        calls = [
            {"id": call.id, "name": call.tool, "args": dict(call.args)} for call in reply.calls
        ]
        return AIMessage(reply.text, tool_calls=calls)

    def _build_tool(self, name):
        def get_recorded_result(**_):
            self.tool_call_count += 1
            return self._results[idempotency_key()]

        return StructuredTool(
            name=name, description=name, args_schema=UNCONSTRAINED_SCHEMA, func=get_recorded_result
        )


def format_route_counts(outcomes):
    counts = Counter(outcome.route for outcome in outcomes)
    return ", ".join(f"{counts[route]:,} {route}" for route in ("act", "ask", "escalate", "block"))


def _iter_recorded_calls(run):
    """Yield (message index, recorded result, label) for each call of `run`."""
    keys = iter(list_call_keys(run.messages))
    for index, message in enumerate(run.messages):
        if not message.calls:
            continue
        following_messages = takewhile(
            lambda entry: entry.role == "tool", run.messages[index + 1 :]
        )
        results = {entry.call_id: entry.text for entry in following_messages}
        for call in message.calls:
            yield index, results.get(call.id, ""), run.labels.get(next(keys))
