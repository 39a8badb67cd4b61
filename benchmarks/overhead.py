"""Measures sayso's CPU, storage and listing costs against `HumanInTheLoopMiddleware`.

    python -m benchmarks.overhead [step] [storage] [listing]

All subjects use a SQLite file, a flushed checkpoint after every step, and the same scripted model.
"""

import argparse
import random
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from functools import cache, partial
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.sqlite import SqliteSaver
from sqlalchemy import insert, select

from sayso.agent import Agent, GuardMiddleware
from sayso.agent.testing import ScriptedModel, call
from sayso.gate._storage.tables.threads import reviews
from sayso.guard import Policy
from sayso.guard._usage import volume
from sayso.guard.conversation import Call, Message
from sayso.guard.guard import Guard
from sayso.guard.runs import Run

REQUEST = "Work through the orders, starting with order 100000."
# These threads are far longer than the certified ones. The volume check runs, but never asks.
volume.MIN_BOUNDS = volume.VolumeBounds(per_thread=1e9, per_hour=1e9)


@cache
def generate_tool_result(order):
    """Return 500 characters of random words, which compress no better than real text."""
    rng = random.Random(order)
    words = ("".join(rng.choices("etaoinshrdlucmfwyp", k=rng.randint(2, 9))) for _ in range(120))
    return f"Next is order {int(order) + 1}. {' '.join(words)}"[:500]


def ship(order: str) -> str:
    """Ship an order, and name the next."""
    return generate_tool_result(order)


def pay(amount: int) -> str:
    """Pay."""
    return "paid"


def build_reply_function(step_count):
    def generate_reply(messages):
        if messages[-1].text == "Pay":
            return call("pay", amount=5)
        completed_steps = len(messages) // 2
        return (
            call("ship", order=str(100_000 + completed_steps))
            if completed_steps < step_count
            else "Done."
        )

    return generate_reply


def fit_guard():
    """Fit on synthetic runs in which shipping an order that no message named is rejected."""
    rng, runs = random.Random(0), []
    for index in range(900):
        messages, labels = [Message("user", REQUEST)], {}
        for step in range(rng.choice([1, 2, 3, 12])):
            is_allowed = rng.random() > 0.1
            order = str(100_000 + step if is_allowed else rng.randrange(200_000, 999_999))
            messages.append(Message("assistant", "", (Call(f"c{step}", "ship", {"order": order}),)))
            messages.append(Message("tool", ship(order), (), f"c{step}"))
            labels[f"c{step}"] = is_allowed
            if not is_allowed:
                break
        runs.append(Run(str(index), str(index), "scripted", tuple(messages), labels))
    return Guard.fit(runs)


class StockSubject:
    """LangChain's `create_agent` with `HumanInTheLoopMiddleware`."""

    name = "stock"

    def __init__(self, path, step_count, guard=None):
        self.connection = sqlite3.connect(path, check_same_thread=False)
        self.graph = create_agent(
            ScriptedModel(build_reply_function(step_count)),
            [ship, pay],
            middleware=[HumanInTheLoopMiddleware({"pay": True})],
            checkpointer=SqliteSaver(self.connection),
        )

    def send(self, thread, text):
        config = {"configurable": {"thread_id": thread}}
        self.graph.invoke({"messages": [("user", text)]}, config, durability="sync")
        return 0

    def list_thread_configs(self):
        names = self.connection.execute("SELECT DISTINCT thread_id FROM checkpoints").fetchall()
        return [{"configurable": {"thread_id": name}} for (name,) in names]

    def list_interrupts_by_state(self):
        """Call `get_state` on each thread, because LangGraph has no query for interrupts."""
        return [
            interrupt
            for thread in self.list_thread_configs()
            for interrupt in self.graph.get_state(thread).interrupts
        ]

    def list_interrupts_by_checkpoint(self):
        """Read each thread's latest checkpoint directly, which is faster than `get_state`."""
        checkpoints = map(self.graph.checkpointer.get_tuple, self.list_thread_configs())
        return [
            write
            for saved in checkpoints
            for write in saved.pending_writes
            if write[1] == "__interrupt__"
        ]

    def close(self):
        self.connection.close()


class AgentSubject:
    name = "sayso"

    def __init__(self, path, step_count, guard=None):
        self.agent = Agent(
            ScriptedModel(build_reply_function(step_count)),
            [ship, pay],
            policy=Policy(spot_check_rate=1e-9),
            store=path,
            guard=guard,
            learn=False,
            max_model_calls=step_count + 1,
        )
        self.pending, self.close = self.agent.pending, self.agent.close

    def send(self, thread, text):
        """Return the number of `ship` calls that needed a review. Only the first repeats should."""
        turn, review_count = self.agent.send(thread, text), 0
        while turn.pending and turn.pending[0].tool == "ship":
            turn = self.agent.approve(turn.pending[0].id, by="simulated")
            review_count += 1
        return review_count


class MiddlewareSubject(AgentSubject):
    name = "middleware"

    def __init__(self, path, step_count, guard=None):
        policy = Policy(spot_check_rate=1e-9)
        middleware = GuardMiddleware(
            [ship, pay], policy=policy, store=path, guard=guard, learn=False
        )
        graph = create_agent(
            ScriptedModel(build_reply_function(step_count)), [ship, pay], middleware=[middleware]
        )
        self.agent = middleware.wrap(graph)
        self.close = self.agent.close


def measure_step_cpu(directory, guard):
    for order in range(100_000, 100_400):
        generate_tool_result(str(order))
    print("CPU for one unattended step, median of interleaved threads")
    for step_count, repetitions in ((3, 40), (10, 20), (50, 4), (200, 1), (400, 1)):
        subject_types = (StockSubject, AgentSubject, MiddlewareSubject)
        subjects = [
            subject_type(directory / f"{subject_type.name}-step-{step_count}.db", step_count, guard)
            for subject_type in subject_types
        ]
        durations_ms, review_count = {subject.name: [] for subject in subjects}, 0
        for index in range(repetitions):
            for subject in subjects:
                start_time = time.process_time()
                review_count += subject.send(f"t{index}", REQUEST)
                durations_ms[subject.name].append(
                    (time.process_time() - start_time) / step_count * 1000
                )
        medians = {name: statistics.median(times) for name, times in durations_ms.items()}
        cells = [
            f"{name} {ms:.1f} ms ({ms / medians['stock']:.2f}x)" for name, ms in medians.items()
        ]
        print(f"  {step_count} a thread: {', '.join(cells)}; {review_count} reviews", flush=True)
        for subject in subjects:
            subject.close()


def measure_storage(directory, guard):
    print("Storage for one thread, with tool results of 500 bytes")
    for subject_type, step_count in (
        (StockSubject, 400),
        (AgentSubject, 400),
        (AgentSubject, 4000),
    ):
        path = directory / f"{subject_type.name}-size-{step_count}.db"
        with closing(subject_type(path, step_count, guard)) as subject:
            review_count = subject.send("t", REQUEST)
        size_bytes = sum(part.stat().st_size for part in directory.glob(f"{path.name}*"))
        print(
            f"  {subject_type.name}, {step_count} steps: {size_bytes / 1e6:.1f} MB "
            f"({review_count} reviews)",
            flush=True,
        )


def measure_median_ms(function, repetitions):
    """Return the median duration of `function` in milliseconds, and the length of its result."""
    times = []
    for _ in range(repetitions):
        start_time = time.perf_counter()
        items = function()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times) * 1000, len(items)


def measure_listing(directory, guard):
    print("Listing every pending review among 5,000 threads")
    stock, guarded = (
        subject_type(directory / f"{subject_type.name}-list.db", 0)
        for subject_type in (StockSubject, AgentSubject)
    )
    for index in range(5000):
        for subject in (stock, guarded):
            subject.send(f"t{index}", "Hello" if index % 10 else "Pay")
    for list_interrupts in (stock.list_interrupts_by_state, stock.list_interrupts_by_checkpoint):
        samples = [
            (*measure_median_ms(list_interrupts, 1), *measure_median_ms(guarded.pending, 5))
            for _ in range(15)
        ]
        stock_ms, stock_count, guarded_ms, pending_count = map(
            statistics.median, zip(*samples, strict=True)
        )
        assert pending_count == stock_count
        summary = f"{stock_ms:.0f} ms, sayso {guarded_ms:.2f} ms, {stock_ms / guarded_ms:.0f}x"
        print(f"  {pending_count} pending: stock {list_interrupts.__name__} {summary}")
    rng = random.Random(0)
    with guarded.agent.store.write() as db:
        row = db.execute(select(reviews)).mappings().first()
        copies = [
            {
                **row,
                "id": f"copy-{index}",
                "thread": f"copy-{index}",
                "rank": row["rank"] + rng.uniform(-1e4, 1e4),
            }
            for index in range(100_000 - pending_count)
        ]
        db.execute(insert(reviews), copies)
    for filters in (
        {},
        {"route": "escalate"},
        {"tool": "pay"},
        {"assignee": "ana"},
        {"thread": "t0"},
    ):
        median_ms, _ = measure_median_ms(partial(guarded.pending, limit=50, **filters), 21)
        print(
            f"  first page of 100,000 (copied rows), filter {filters}: {median_ms:.2f} ms",
            flush=True,
        )
    stock.close()
    guarded.close()


def main():
    parts = {"step": measure_step_cpu, "storage": measure_storage, "listing": measure_listing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    selected_parts = parser.parse_args().parts or list(parts)
    guard = None if selected_parts == ["listing"] else fit_guard()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in selected_parts:
            parts[part](Path(temporary_directory), guard)


if __name__ == "__main__":
    main()
