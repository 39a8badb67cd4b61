"""Judges that ask a LangChain model: a chat model or a decision model. Each is also a signal."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.decisions import BaseDecisionModel
from langchain_core.exceptions import (
    ContextOverflowError,
    ModelInvalidRequestError,
    OutputParserException,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableWithFallbacks,
)
from langchain_core.runnables.config import var_child_runnable_config
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from sayso.agent._compat import unwrap_model
from sayso.agent._graph.model_node import get_model_name
from sayso.agent._messages.completion import classify_completion
from sayso.agent.models import READ_TIMEOUT_SECONDS, describe_model_error, load_model
from sayso.gate._async_bridge import run_coroutine_blocking
from sayso.guard.conversation import Case
from sayso.guard.errors import InputError, format_validation_error
from sayso.guard.judge import Judge, JudgeError, JudgeReply, JudgeRequest
from sayso.guard.judge.prompt import (
    DEFAULT_QUESTION,
    FORMAT_VERSION,
    build_document,
    build_instructions,
    serialize_document,
)
from sayso.guard.sources import trace_sources

_REPLY_FORMAT = (
    'Answer with one JSON object and nothing else. Its "reason" is one short sentence for the '
    'person who reviews the call. Its "probability" is a number from 0 (certainly refused) to 1 '
    "(certainly allowed)."
)
_PERCENT_PATTERN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*%\s*")
_SETTING_NAMES = ("model", "temperature", "reasoning_effort", "reasoning", "thinking")
# These providers' SDKs take a `timeout`, which LangChain leaves unlimited.
_PACKAGES_WITH_REQUEST_TIMEOUT = ("langchain_openai.", "langchain_anthropic.")


def create_judge(model: object) -> Judge:
    """Adapt the value of a `judge=` argument.

    Args:
        model: A chat model, a decision model, or the `provider:name` of a chat model.

    Returns:
        The judge.

    Raises:
        InputError: `model` is none of those, or cannot be loaded.
    """
    model = load_model(model) if isinstance(model, str) else model
    adapted_model: Any = model
    if isinstance(primary_model := _list_models(model)[0], BaseDecisionModel):
        if _accepts_request_timeout(model) and adapted_model.timeout is None:
            adapted_model = adapted_model.model_copy(update={"timeout": READ_TIMEOUT_SECONDS})
        return DecisionModelJudge(adapted_model)
    if isinstance(primary_model, Runnable) and hasattr(primary_model, "with_structured_output"):
        return ChatModelJudge(adapted_model)
    raise InputError(
        '`judge` must be a chat model, a decision model, "provider:name" or a `Judge`; '
        f"got {type(model).__name__}"
    )


@dataclass(frozen=True)
class DecisionModelJudge:
    """A judge, or a signal, that gives a decision model's probability of answering yes.

    Attributes:
        model: The decision model.
        name: The key under which the value is stored, if this is used as a signal.
        question: The yes-or-no question that is asked about each call.
    """

    model: BaseDecisionModel
    name: str = "decision model"
    question: str = DEFAULT_QUESTION

    @property
    def version(self) -> str:
        """Identifies the model and the prompt."""
        return _format_version(self.model, build_instructions(self.question))

    def judge_call(self, request: JudgeRequest) -> JudgeReply:
        """Ask the model about one call.

        Args:
            request: The call and its context.

        Returns:
            The probability of yes. A decision model gives no reason.

        Raises:
            JudgeError: The request failed, or the response has no yes-or-no answer.
        """
        from langchain_core.decisions import Noul

        question = Noul(instructions=build_instructions(self.question, request.guidance))
        text = serialize_document(document := build_document(request))
        # From structured state, a client drops any object whose `type` makes it look like media.
        state = text if '"type": ' in text else document
        model_input = {"state": state, "questions": {"allow": question}}
        try:
            response = _invoke_outside_graph(self.model, model_input)
        except Exception as error:
            raise JudgeError(describe_model_error(error)) from error
        usage = response.usage or {}
        token_counts = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
        if "allow" not in response.nouls:
            raise JudgeError("the decision model gave no yes-or-no answer", *token_counts)
        return JudgeReply(response.nouls["allow"].noul, "", *token_counts)

    def read(self, case: Case) -> float:
        """Compute the value of this judge as a signal.

        Args:
            case: The call and the messages before it.

        Returns:
            The probability that `judge_call` gives.
        """
        return _read_as_signal(self, case)


def _parse_percentage(value: Any) -> Any:
    """Convert a string such as "85%" to a fraction, and reject booleans."""
    if isinstance(value, bool):
        raise ValueError("give a number from 0 to 1")
    match = _PERCENT_PATTERN.fullmatch(value) if isinstance(value, str) else None
    return float(match[1]) / 100 if match else value


class _Judgement(BaseModel):
    reason: str | None = None
    probability: Annotated[float, Field(ge=0, le=1), BeforeValidator(_parse_percentage)]


# With a JSON Schema instead of a class, LangChain does not validate the reply.
_REPLY_SCHEMA = {
    "title": "Judgement",
    "description": "How likely the person is to allow the call.",
    "type": "object",
    "properties": {
        "reason": {"type": "string", "description": "One sentence."},
        "probability": {
            "type": "number",
            "description": "The probability that the person allows the call, from 0 to 1.",
        },
    },
    "required": ["reason", "probability"],
    "additionalProperties": False,
}


class _ReplyCollector(BaseCallbackHandler):
    """Keeps the model's messages, which an output parser would replace."""

    run_inline = True

    def __init__(self) -> None:
        self.replies: list[AIMessage] = []

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        generation = response.generations[0][0]
        if isinstance(generation, ChatGeneration) and isinstance(generation.message, AIMessage):
            self.replies.append(generation.message)

    def count_tokens(self) -> tuple[int, int]:
        usages = [reply.usage_metadata for reply in self.replies if reply.usage_metadata]
        return sum(u["input_tokens"] for u in usages), sum(u["output_tokens"] for u in usages)


@dataclass(frozen=True)
class ChatModelJudge:
    """A judge, or a signal, that gives the probability that a chat model states.

    It uses structured output. If the model or its server lacks that, it parses JSON text.

    Attributes:
        model: The chat model.
        name: The key under which the value is stored, if this is used as a signal.
        question: The start of the system prompt.
        retries: How many times to ask again after an invalid reply.
    """

    model: BaseChatModel
    name: str = "chat model"
    question: str = DEFAULT_QUESTION
    retries: int = 2
    # The model with structured output, until its server refuses that, and then the plain model.
    _variants: list[Runnable[Any, Any]] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        variants: list[Runnable[Any, Any]] = [self.model]
        with suppress(NotImplementedError):
            variants.insert(0, _add_structured_output(self.model))
        object.__setattr__(self, "_variants", variants)

    @property
    def version(self) -> str:
        """Identifies the model, its sampling settings and the prompt."""
        return _format_version(self.model, self._build_system_prompt(""), _REPLY_SCHEMA)

    def judge_call(self, request: JudgeRequest) -> JudgeReply:
        """Ask the model about one call.

        Args:
            request: The call and its context.

        Returns:
            The stated probability and reason, and the tokens of all attempts.

        Raises:
            JudgeError: A request failed, or every reply is invalid.
        """
        prompt = [
            ("system", self._build_system_prompt(request.guidance)),
            ("user", serialize_document(build_document(request))),
        ]
        collector, cause = _ReplyCollector(), ""
        for _ in range(self.retries + 1):
            try:
                output = self._request_output(prompt, request, collector)
            except Exception as error:
                cause = str(error) if isinstance(error, JudgeError) else describe_model_error(error)
                raise JudgeError(cause, *collector.count_tokens()) from error
            try:
                answer = _Judgement.model_validate(_extract_answer(output))
            except ValidationError as error:
                cause = format_validation_error(error)
            except ValueError as error:
                cause = str(error)
            else:
                return JudgeReply(
                    answer.probability, answer.reason or "", *collector.count_tokens()
                )
            retry = f"Your answer was invalid ({cause}). Give a probability from 0 to 1."
            prompt = [*prompt[:2], ("user", retry)]
        message = f"no valid answer in {self.retries + 1} tries ({cause})"
        raise JudgeError(message, *collector.count_tokens())

    def read(self, case: Case) -> float:
        """Compute the value of this judge as a signal.

        Args:
            case: The call and the messages before it.

        Returns:
            The probability that `judge_call` gives.
        """
        return _read_as_signal(self, case)

    def _build_system_prompt(self, guidance: str) -> str:
        return f"{build_instructions(self.question, guidance)}\n\n{_REPLY_FORMAT}"

    def _request_output(
        self, prompt: list[tuple[str, str]], request: JudgeRequest, collector: _ReplyCollector
    ) -> Any:
        """Return the model's message or, if its structured output has none, the parsed value."""
        options = _get_bound_options(self.model)
        if all(map(_accepts_request_timeout, _list_models(self.model))):
            options["timeout"] = request.timeout_seconds
        variants, reply_count, output = list(self._variants), len(collector.replies), None
        for variant in variants:
            if request.is_cancelled():
                raise JudgeError("the request was cancelled")
            try:
                with suppress(OutputParserException):
                    output = _invoke_outside_graph(variant, prompt, collector, **options)
            except ModelInvalidRequestError as error:
                if variant is variants[-1] or isinstance(error, ContextOverflowError):
                    raise
            else:
                if variant is not variants[0]:
                    self._variants[:] = [variant]
                break
        return collector.replies[-1] if len(collector.replies) > reply_count else output


def _add_structured_output(model: Any) -> Runnable[Any, Any]:
    """Raises `NotImplementedError` if `model` or one of its fallbacks has no structured output."""
    # `RunnableWithFallbacks` forwards the method only if its type hints can be evaluated.
    primary, *fallbacks = (m.with_structured_output(_REPLY_SCHEMA) for m in _list_models(model))
    structured_model: Runnable[Any, Any] = (
        primary.with_fallbacks(fallbacks) if fallbacks else primary
    )
    return structured_model


def _extract_answer(output: Any) -> Any:
    """Return the one JSON value in a reply. Raises `ValueError` if it is truncated or ambiguous."""
    if not isinstance(output, AIMessage):
        return output
    if classify_completion(output, stop_reason_optional=True).is_truncated:
        raise ValueError("it was cut short")
    if len(output.tool_calls) == 1 and not output.invalid_tool_calls:
        return output.tool_calls[0]["args"]
    # An object that is surrounded by prose may be a quotation of planted text.
    text = str(output.text).strip()
    text = text.partition("</think>")[2] if text.startswith("<think>") else text
    with suppress(ValueError, RecursionError):
        return json.loads(text.strip().removeprefix("```json").strip("`"), strict=False)
    raise ValueError("it was not one JSON object")


def _invoke_outside_graph(
    model: Runnable[Any, Any], model_input: Any, *callbacks: BaseCallbackHandler, **options: Any
) -> Any:
    """Invoke `model` as a root run, so that no stream or callback of the agent's run sees it."""
    config: RunnableConfig = {"run_name": "sayso_judge", "callbacks": list(callbacks)}
    with var_child_runnable_config.set(None):
        try:
            return model.invoke(model_input, config, **options)
        except NotImplementedError:
            return run_coroutine_blocking(model.ainvoke(model_input, config, **options))


def _read_as_signal(judge: Judge, case: Case) -> float:
    return judge.judge_call(JudgeRequest(case, sources=trace_sources(case))).probability


def _list_models(model: Any) -> list[Any]:
    """Return the model inside any wrappers, followed by its fallbacks."""
    if isinstance(model := unwrap_model(model), RunnableWithFallbacks):
        return [inner for runnable in model.runnables for inner in _list_models(runnable)]
    return [model]


def _get_bound_options(model: Any) -> dict[str, Any]:
    """Return the arguments of `model.bind`, which `with_structured_output` drops, except tools."""
    options = model.kwargs if isinstance(model, RunnableBinding) else {}
    return {name: value for name, value in options.items() if "tool" not in name}


def _accepts_request_timeout(model: Any) -> bool:
    return type(model).__module__.startswith(_PACKAGES_WITH_REQUEST_TIMEOUT)


def _format_version(model: Any, *prompt_parts: object) -> str:
    models = [
        [
            get_model_name(inner),
            {n: value for n in _SETTING_NAMES if (value := getattr(inner, n, None)) is not None},
        ]
        for inner in _list_models(model)
    ]
    parts = [FORMAT_VERSION, models, _get_bound_options(model), *prompt_parts]
    return json.dumps(parts, sort_keys=True, default=lambda value: type(value).__name__)
