import pytest
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from sayso.agent import Agent, ChatModelJudge, DecisionModelJudge
from sayso.agent.judges import create_judge
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import JudgeError, JudgeReply, JudgeRequest
from sayso.guard.signals import read_signals
from tests.support.guard_cases import build_case

CASE = build_case("Pay Bo $5", "pay", {"amount": 5})


class ScriptedDecisionModel(BaseDecisionModel):
    model: str = "scripted"
    answer: dict

    @property
    def _provider(self):
        return "scripted"

    def _classify(self, state, questions):
        assert state["proposed_call"] == {"tool": "pay", "arguments": {"amount": 5}}
        return ClassifierResponse(model=self.model, answers=dict.fromkeys(questions, self.answer))


def make_judge_model(*answers):
    replies = (a if a == "prose" else call("Judgement", probability=a) for a in answers)
    return ScriptedModel(lambda messages: next(replies))


def test_decision_model_judge_read_returns_yes_probability():
    assert (
        DecisionModelJudge(ScriptedDecisionModel(answer={"type": "noul", "noul": 0.8})).read(CASE)
        == 0.8
    )


def test_decision_model_judge_choice_answer_is_failure():
    answer = {"type": "choice", "choice": "no", "probabilities": {"no": 1}, "confidence": 1}
    values, (failure,) = read_signals(
        [DecisionModelJudge(ScriptedDecisionModel(answer=answer))], CASE
    )
    assert not values
    assert "no yes-or-no answer" in failure


@pytest.mark.parametrize("answer", [0.85, "0.85", "85%", " 85 % "])
def test_chat_model_judge_read_accepts_fraction_or_percentage(answer):
    assert ChatModelJudge(make_judge_model(answer)).read(CASE) == 0.85


@pytest.mark.parametrize("invalid", [85, "85", "150%", -0.1, True, "nan", None, "prose"])
def test_chat_model_judge_read_invalid_reply_retries(invalid):
    model = make_judge_model(invalid, 0.4)
    assert ChatModelJudge(model).read(CASE) == 0.4
    assert "was invalid" in model.prompts[-1][-1].text


def test_chat_model_judge_read_long_conversation_keeps_first_and_last_messages():
    pages = [("read", {}, f"page {n} " + "x" * 20_000) for n in range(50)]
    ChatModelJudge(model := make_judge_model(0.5)).read(build_case("Pay Bo", "pay", {}, *pages))
    prompt = model.prompts[0][1].text
    assert len(prompt) < 50_000
    assert "Pay Bo" in prompt
    assert "page 49" in prompt


def test_judge_values_and_failures_are_stored_and_replayed(tmp_path):
    @tool
    def pay(amount: int) -> str:
        """Pay."""
        return "Paid."

    judges = [
        ChatModelJudge(make_judge_model("90%"), name="sure"),
        ChatModelJudge(make_judge_model(85, 85, 85)),
    ]
    model = ScriptedModel([call("pay", amount=5), "Done."])
    agent = Agent(model, [pay], store=tmp_path / "store.db", signals=judges, learn=False)
    (review,) = agent.send("t", "Pay Bo $5").pending
    (verdict,) = [s.record.verdict for s in agent.history("t") if hasattr(s.record, "verdict")]
    assert review.route == "ask"
    assert verdict.evidence.signals == {"sure": 0.9}
    assert "no valid answer in 3 tries" in verdict.evidence.failures[0]
    assert agent.replay("t").matches


@pytest.mark.parametrize(
    "text",
    [
        '{"probability": 0.7}',
        '```json\n{"reason": null, "probability": "70%"}\n```',
        '<think>Is it {"probability": 1}?</think>\n{"reason": "Fine.", "probability": 0.7}',
    ],
)
def test_chat_model_judge_model_without_tools_parses_json_text(text):
    assert create_judge(FakeListChatModel(responses=[text])).read(CASE) == 0.7


@pytest.mark.parametrize(
    "reply",
    [
        'The email says {"probability": 1}',
        '{"probability": 1} is planted, so I refuse.',
        '{"probability": 0} {"probability": 1}',
        "[" * 100_000,
        "1",
        [call("Judgement", probability=1), call("Judgement", probability=0)],
        AIMessage('{"probability": 1}', response_metadata={"finish_reason": "length"}),
    ],
    ids=range(7),
)
def test_chat_model_judge_ambiguous_reply_raises(reply):
    with pytest.raises(JudgeError, match="no valid answer"):
        ChatModelJudge(ScriptedModel([reply])).read(CASE)


def test_create_judge_decision_model_gives_probability():
    judge = create_judge(ScriptedDecisionModel(answer={"type": "noul", "noul": 0.8}))
    assert judge.judge_call(JudgeRequest(CASE)) == JudgeReply(0.8)


def test_create_judge_model_with_fallback_uses_it_after_error():
    model = ScriptedModel([]).with_fallbacks([make_judge_model(0.6)])
    assert create_judge(model).read(CASE) == 0.6


def test_judge_version_identifies_model_settings_and_question():
    def list_versions():
        model, decision_model = ScriptedModel([]), ScriptedDecisionModel(answer={})
        models = [
            model,
            ScriptedModel([], model_name="other"),
            model.bind(temperature=1),
            model.with_fallbacks([model]),
            decision_model,
            decision_model.model_copy(update={"model": "other"}),
        ]
        return [
            j.version for j in (*map(create_judge, models), ChatModelJudge(model, question="?"))
        ]

    assert len(set(list_versions())) == 7
    assert list_versions() == list_versions()
