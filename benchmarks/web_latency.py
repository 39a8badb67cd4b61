"""Response times of `sayso serve` with a long queue and many simulated reviewers at once.

    python -m benchmarks.web_latency [--reviews 100000] [--reviewers 20] [--think 2]

Each reviewer signs in as a browser does, then opens the queue page on a review, waits for the
think time, approves the review and opens the next. An open page polls, as it does in a browser.
With a think time of 0 the server is saturated, so the times include its backlog.

The reviews that are decided belong to real paused threads. The other pending reviews are copies of
their rows. The reviewers run on the same machine as the server.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from sqlalchemy import insert, select

from sayso.agent import Agent, Review, Store
from sayso.agent.testing import ScriptedModel, call
from sayso.gate._storage.tables import threads as tables
from sayso.web import Tokens

POLL_SECONDS = 2


def pay(to: str, amount: float, memo: str) -> str:
    """Send money."""
    return "paid"


def create_agent() -> Agent:
    proposal = call("pay", to="DE89370400440532013000", amount=120, memo="invoice 7")
    return Agent(ScriptedModel([proposal, "Paid."]), [pay], store=os.environ["BENCHMARK_STORE"])


def populate_queue(real_count: int, total_count: int) -> list[Review]:
    with create_agent() as agent:
        request = "Pay 120 to DE89370400440532013000 for invoice 7."
        reviews = [
            agent.send(f"real-{n}", request, user="uma").pending[0] for n in range(real_count)
        ]
        copy_thread_rows(agent.store, reviews[-1], total_count - real_count)
        return reviews


def copy_thread_rows(store: Store, review: Review, count: int) -> None:
    for table in (tables.threads, tables.records, tables.calls, tables.reviews):
        key = table.c.id if table is tables.threads else table.c.thread
        with store.write() as db:
            result = db.execute(select(table).where(key == review.thread)).mappings()
            rows_json = json.dumps([dict(row) for row in result])
            for start in range(0, count, 5000):
                copies = []
                for n in range(start, min(start + 5000, count)):
                    text = rows_json.replace(review.thread, f"copy-{n}").replace(
                        review.call, f"c{n}"
                    )
                    copies += json.loads(text.replace(review.id, f"r{n}"))
                db.execute(insert(table), copies)


@contextmanager
def start_server(*target: str) -> Iterator[tuple[int, psutil.Process]]:
    command = [str(Path(sys.executable).with_name("sayso")), "serve", "--port", "0", *target]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        port = int(process.stdout.readline().rpartition(":")[2].split()[0])
        try:
            yield port, psutil.Process(process.pid)
        finally:
            process.send_signal(signal.SIGINT)


class SimulatedReviewer:
    def __init__(self, port: int, token: str) -> None:
        self.http = HTTPConnection("127.0.0.1", port, timeout=60)
        self.headers = {"Content-Type": "application/json"}
        self.durations: dict[str, list[float]] = defaultdict(list)
        session = json.loads(self.send_request("sign-in", "/api/session", {"token": token}))
        self.headers["X-CSRF-Token"] = session["csrf"]
        self.send_request("first page", "/queue")
        self.http.close()

    def send_request(self, kind: str, path: str, body: Any = None) -> bytes:
        start = time.perf_counter()
        self.http.request("POST" if body else "GET", path, body and json.dumps(body), self.headers)
        response = self.http.getresponse()
        text = response.read()
        self.durations[kind].append(time.perf_counter() - start)
        assert response.status == 200, text
        if cookie := response.getheader("set-cookie"):
            self.headers["Cookie"] = cookie.partition(";")[0]
        return text

    def decide_reviews(self, reviews: list[Review], think_seconds: float, seed: int) -> None:
        rng = random.Random(seed)
        time.sleep(rng.uniform(0, think_seconds))
        for review in reviews:
            page = self.send_request("queue page", f"/queue?review={review.id}")
            assert review.digest.encode() in page
            remaining_seconds = rng.uniform(0.5, 1.5) * think_seconds
            while remaining_seconds > (poll_delay := rng.uniform(0, 2 * POLL_SECONDS)):
                time.sleep(poll_delay)
                self.send_request("queue page", f"/queue?review={review.id}")
                remaining_seconds -= poll_delay
            time.sleep(remaining_seconds)
            decision = {"action": "approve", "digest": review.digest}
            self.send_request("decision", f"/api/reviews/{review.id}/decision", decision)


def measure_latency(
    target: list[str], tokens: list[str], reviews: list[Review], think_seconds: float
) -> None:
    with start_server(*target) as (port, process), ThreadPoolExecutor(len(tokens)) as pool:
        reviewers = [SimulatedReviewer(port, token) for token in tokens]
        cpu_start = sum(process.cpu_times()[:2])
        futures = [
            pool.submit(r.decide_reviews, reviews[n :: len(reviewers)], think_seconds, n)
            for n, r in enumerate(reviewers)
        ]
        for future in futures:
            future.result()
        cpu_ms = 1000 * (sum(process.cpu_times()[:2]) - cpu_start) / len(reviews)
    print(f"{target[0]}, {think_seconds:g} s a decision: {cpu_ms:.1f} ms of server CPU for each")
    for kind in ("queue page", "decision"):
        milliseconds = 1000 * np.concatenate([reviewer.durations[kind] for reviewer in reviewers])
        p50, p95 = np.percentile(milliseconds, [50, 95])
        print(
            f"  {kind:<10}  n={len(milliseconds)}  p50 {p50:.1f} ms  p95 {p95:.1f} ms", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reviews", type=int, default=100_000)
    parser.add_argument("--reviewers", type=int, default=20)
    parser.add_argument("--each", type=int, default=12, help="decisions by a reviewer in each run")
    parser.add_argument("--think", type=float, default=2.0, help="seconds spent on a review")
    parser.add_argument("--store", help="a new postgresql:// URL, in place of a SQLite file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        location = os.environ["BENCHMARK_STORE"] = options.store or f"{directory}/sayso.db"
        with_agent, store_only = (
            ["--app", "benchmarks.web_latency:create_agent"],
            ["--store", location],
        )
        runs = [
            (with_agent, options.think),
            (with_agent, 0),
            (store_only, options.think),
            (store_only, 0),
        ]
        reviews_per_run = options.reviewers * options.each
        reviews = populate_queue(reviews_per_run * len(runs), options.reviews)
        with Store(location) as store:
            tokens = [Tokens(store).create(f"r{n}", "reviewer") for n in range(options.reviewers)]
        print(f"{options.reviews:,} reviews wait; {options.reviewers} reviewers", flush=True)
        for n, (target, think_seconds) in enumerate(runs):
            measure_latency(
                target,
                tokens,
                reviews[n * reviews_per_run : (n + 1) * reviews_per_run],
                think_seconds,
            )


if __name__ == "__main__":
    main()
