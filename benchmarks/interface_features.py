"""The features that `benchmarks.interfaces` times, with one callable for each interface."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.interface_inputs import LONG_THREAD, OWNER, generate_request
from sayso.agent import Decision, audit
from sayso.gate.learning.status import status
from sayso.guard import Policy, metrics, read_runs
from sayso.guard.guard import Guard
from sayso.lm import Infinigram, read_documents

APP_ARGUMENTS = ("--app", "benchmarks.interface_inputs:build_agent")


@dataclass(frozen=True)
class Feature:
    """Each callable takes a `BenchmarkContext`. `size_field` names the main `InputSizes` field."""

    name: str
    size_field: str | None
    python: Callable | None = None
    cli: Callable | None = None
    http: Callable | None = None


def score_runs(context):
    guard, policy = Guard.open(context.directory / "guard"), Policy()
    for run in read_runs(context.directory / "runs.jsonl"):
        guard.evaluate_cases(run.cases(), run.model, policy)


def send_over_http(context):
    """Send a message, and read the event stream, which ends when the thread pauses."""
    thread = context.post("/api/chat/messages", text=generate_request(context.rng))["thread"]
    context.get("/api/chat/events", thread=thread)


def decide_over_http(context):
    review = context.pending_reviews.pop()
    context.post(f"/api/reviews/{review.id}/decision", action="approve", digest=review.digest)


def build_query_feature(command, method, length):
    """Build a feature that queries the index with the first `length` bytes of the passage."""
    return Feature(
        f"lm {command}",
        "documents",
        lambda context: getattr(context.index, method)(context.passage[:length]),
        lambda context: context.run_cli(
            "lm", command, context.directory / "index", context.passage[:length]
        ),
    )


# Features that write come last, so that the others read the store at its reported size.
FEATURES = [
    Feature("`sayso --help`", None, cli=lambda context: context.run_cli("--help")),
    Feature(
        "list 50 reviews",
        "reviews",
        lambda context: context.agent.pending(limit=50),
        lambda context: context.run_cli("review", "list", "--limit", 50),
        lambda context: context.get("/api/reviews", limit=50),
    ),
    Feature(
        "show a review",
        "reviews",
        lambda context: context.agent.queue.detail(context.pending_reviews[0].id),
        lambda context: context.run_cli("review", "show", context.pending_reviews[0].id),
        lambda context: context.get(f"/api/reviews/{context.pending_reviews[0].id}"),
    ),
    Feature(
        "history",
        "turns",
        lambda context: context.agent.history(LONG_THREAD),
        http=lambda context: context.get("/api/chat", thread=LONG_THREAD, first=1),
    ),
    Feature(
        "show a thread",
        "turns",
        lambda context: audit.show(context.store, LONG_THREAD),
        lambda context: context.run_cli("audit", "show", LONG_THREAD),
        lambda context: context.get("/api/audit/timeline", thread=LONG_THREAD),
    ),
    Feature(
        "search for one call",
        "reviews",
        lambda context: audit.search(context.store, text=context.pending_reviews[0].args["to"]),
        lambda context: context.run_cli("audit", "search", context.pending_reviews[0].args["to"]),
        lambda context: context.get("/api/audit/calls", text=context.pending_reviews[0].args["to"]),
    ),
    Feature(
        "replay",
        "turns",
        lambda context: audit.replay(context.store, LONG_THREAD),
        lambda context: context.run_cli("audit", "replay", LONG_THREAD),
        lambda context: context.get("/api/audit/replay", thread=LONG_THREAD),
    ),
    Feature(
        "verify",
        "reviews",
        lambda context: audit.verify(context.store),
        lambda context: context.run_cli("audit", "verify"),
        lambda context: context.get("/api/audit/verify"),
    ),
    Feature(
        "whatif",
        "reviews",
        lambda context: audit.whatif(context.store, costs={"wrong": 100}),
        lambda context: context.run_cli("audit", "whatif", "--wrong", 100),
        lambda context: context.get("/api/audit/whatif", wrong=100),
    ),
    Feature(
        "guard status",
        "reviews",
        lambda context: status(context.store),
        lambda context: context.run_cli("guard", "status"),
        lambda context: context.get("/api/guard"),
    ),
    Feature(
        "guard fit",
        "runs",
        lambda context: Guard.fit(read_runs(context.directory / "runs.jsonl")).save(
            context.generate_path()
        ),
        lambda context: context.run_cli(
            "guard", "fit", context.directory / "runs.jsonl", "--out", context.generate_path()
        ),
    ),
    Feature(
        "guard score",
        "runs",
        score_runs,
        lambda context: context.run_cli(
            "guard", "score", context.directory / "guard", context.directory / "runs.jsonl"
        ),
    ),
    Feature(
        "validate",
        "rows",
        lambda context: metrics.validate(
            metrics.read_predictions(context.directory / "scores.csv")
        ),
        lambda context: context.run_cli("validate", context.directory / "scores.csv"),
    ),
    Feature(
        "lm build",
        "documents",
        lambda context: Infinigram.build(
            read_documents(context.directory / "corpus.jsonl"), folder=context.generate_path()
        ),
        lambda context: context.run_cli(
            "lm", "build", context.directory / "corpus.jsonl", "--out", context.generate_path()
        ),
    ),
    build_query_feature("count", "count", 12),
    build_query_feature("search", "search", 12),
    build_query_feature("attribute", "attribute", 1000),
    build_query_feature("score", "bits_per_byte", 1000),
    build_query_feature("generate", "generate", 40),
    Feature(
        "fork at the last review",
        "turns",
        lambda context: audit.fork(
            context.store, LONG_THREAD, context.last_review_step, decision="reject"
        ),
        lambda context: context.run_cli(
            "audit", "fork", LONG_THREAD, "--at", context.last_review_step, "--reject"
        ),
        lambda context: context.post(
            "/api/audit/forks", thread=LONG_THREAD, at=context.last_review_step, decision="reject"
        ),
    ),
    Feature(
        "send, up to the pause",
        "reviews",
        lambda context: context.agent.send(context.generate_name(), generate_request(context.rng)),
        lambda context: context.run_cli(
            "chat", *APP_ARGUMENTS, stdin_text=generate_request(context.rng)
        ),
        send_over_http,
    ),
    Feature(
        "decide and continue",
        "reviews",
        lambda context: context.agent.approve(context.pending_reviews.pop().id, by=OWNER),
        lambda context: context.run_cli(
            "review", "approve", context.pending_reviews.pop().id, "--by", OWNER, *APP_ARGUMENTS
        ),
    ),
    Feature(
        "decide, recording only",
        "reviews",
        lambda context: context.agent.queue.decide(
            context.pending_reviews.pop().id, Decision("approve", OWNER)
        ),
        lambda context: context.run_cli(
            "review", "approve", context.pending_reviews.pop().id, "--by", OWNER
        ),
        decide_over_http,
    ),
]
