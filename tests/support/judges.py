"""Scripted judges, and queries on the verdicts that they affect."""

from sayso.agent.testing import ScriptedModel, call
from sayso.guard import JudgeReply


class RecordingJudge:
    """A `Judge` that stores its `requests`, and replies with `respond(request)`."""

    def __init__(
        self, respond=lambda request: JudgeReply(0.9, "It matches.", 100, 10), version="1"
    ):
        self.respond, self.version, self.requests = respond, version, []

    def judge_call(self, request):
        self.requests.append(request)
        return self.respond(request)


def build_judge_model(probability=0.9, reason="It matches."):
    return ScriptedModel([call("Judgement", probability=probability, reason=reason)])


def get_verdict(gate, call_status):
    """Return the stored verdict of a call that has a review."""
    return gate.queue.detail(call_status.review_id).verdict
