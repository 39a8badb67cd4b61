"""Decision races and SIGKILL trials with real processes, for tests and `benchmarks.stress`.

Processes report through two files in `log_directory`: the payments that the tool made, and each
stage of a thread that sayso acknowledged.
"""

import itertools
import multiprocessing
import os
import random
import time
from collections import Counter

from sqlalchemy import update

from sayso.agent import Agent, AlreadyDecided, Decision, NotFound
from sayso.agent.testing import ScriptedModel, call
from sayso.gate._storage.tables.threads import reviews
from sayso.guard import Policy, Rule

# The fork server preloads the slow imports, so child processes start quickly.
process_context = multiprocessing.get_context("forkserver")
process_context.set_forkserver_preload(
    ["sayso.agent.agent", "sayso.gate.worker", "sqlalchemy.dialects.sqlite"]
)

ALLOWED_AMOUNT, ESCALATED_AMOUNT = 1, 500
PAYMENT_LOG, STAGE_LOG = "payments.log", "stages.log"


def append_log_line(path, *fields):
    """Append `fields` in one unbuffered write, so that SIGKILL cannot lose or split the line."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, (" ".join(map(str, fields)) + "\n").encode())
    os.close(descriptor)


def read_log_lines(path):
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


def count_payments(log_directory):
    """Return the number of payments for each (thread, amount)."""
    lines = read_log_lines(log_directory / PAYMENT_LOG)
    return Counter((thread, int(amount)) for thread, amount in lines)


def build_agent(store_location, log_directory):
    """Build an agent that, in each thread, pays `ALLOWED_AMOUNT` and then `ESCALATED_AMOUNT`."""

    def pay(to: str, amount: int) -> str:
        """Pay."""
        append_log_line(log_directory / PAYMENT_LOG, to, amount)
        time.sleep(0.002)
        return "paid"

    def generate_reply(messages):
        amounts = (ALLOWED_AMOUNT, ESCALATED_AMOUNT)
        replies = [
            *(call("pay", to=messages[0].text, amount=amount) for amount in amounts),
            "Done.",
        ]
        return replies[sum(message.type == "tool" for message in messages)]

    rules = [
        Rule(tool="pay", action="allow"),
        Rule(tool="pay", action="escalate", when={"amount": ESCALATED_AMOUNT}),
    ]
    model = ScriptedModel(generate_reply)
    return Agent(model, [pay], policy=Policy(rules=rules), store=store_location, learn=False)


def run_thread(agent, log_directory, thread, action):
    """Send, decide with `action` and resume. Log each stage once it is acknowledged."""
    append_log_line(log_directory / STAGE_LOG, thread, "started")
    (review,) = agent.send(thread, thread).pending
    append_log_line(log_directory / STAGE_LOG, thread, "pending")
    agent.queue.decide(review.id, Decision(action, "reviewer"))
    append_log_line(log_directory / STAGE_LOG, thread, action)
    agent.resume(thread)


def run_race_trials(store_location, log_directory, trial_count, seed=0):
    """Make two processes act on each review concurrently. Return outcome counts and faults."""
    rng, outcome_counts, faults = random.Random(seed), Counter(), []
    barrier = process_context.Barrier(3)
    workers = [
        _start_process(_execute_commands, store_location, log_directory, barrier) for _ in range(2)
    ]
    pipes = [pipe for _, pipe in workers]
    with build_agent(store_location, log_directory) as agent:
        for index in range(trial_count):
            thread, second_action = f"race-{index}", ("approve", "reject", "expire")[index % 3]
            actions = ("approve", second_action)
            (review,) = agent.send(thread, thread).pending
            if second_action == "expire":
                statement = update(reviews).where(reviews.c.id == review.id)
                with agent.store.write() as db:
                    db.execute(statement.values(due_at=time.time() + rng.uniform(0, 0.006)))
            for pipe, action in zip(pipes, actions, strict=True):
                max_delay = 0.01 if action == "expire" else 0.001
                pipe.send((action, review.id, rng.uniform(0, max_delay)))
            barrier.wait(120)
            accepted = [action for pipe, action in zip(pipes, actions, strict=True) if pipe.recv()]
            reply = agent.resume(thread).reply
            recorded = _list_decision_actions(step.record for step in agent.history(thread))
            # `Queue.expire` also returns normally when the approval came first.
            expected = accepted[:1] if second_action == "expire" else accepted
            outcome_counts[f"approve with {second_action}: {recorded[0]} won"] += 1
            payment_count = count_payments(log_directory)[thread, ESCALATED_AMOUNT]
            if recorded != expected or len(recorded) != 1:
                faults.append(f"{thread}: acknowledged {expected}, recorded {recorded}")
            if payment_count != (recorded == ["approve"]) or reply != "Done.":
                faults.append(f"{thread}: {recorded}, paid {payment_count} times, reply {reply!r}")
    for process, pipe in workers:
        pipe.send(None)
        process.join()
    return outcome_counts, faults


def run_kill_trials(store_location, log_directory, trial_count, seed=0):
    """Kill a busy process at a random time, then recover. Return outcome counts and faults."""
    rng, outcome_counts, faults = random.Random(seed), Counter(), []
    with build_agent(store_location, log_directory) as agent:
        for index in range(trial_count):
            process, pipe = _start_process(
                _run_threads_until_killed, store_location, log_directory, f"kill-{index}"
            )
            time.sleep(rng.uniform(0, 2 * pipe.recv()))
            process.kill()
            process.join()
            _, last_stage = read_log_lines(log_directory / STAGE_LOG)[-1]
            outcome_counts[f"killed after {last_stage}"] += 1
            faults += recover_threads(agent, log_directory, outcome_counts)
    return outcome_counts, faults


def recover_threads(agent, log_directory, outcome_counts):
    """Finish each thread in the stage log, delete that log, and return the faults."""
    faults, last_stages = [], dict(read_log_lines(log_directory / STAGE_LOG))
    (log_directory / STAGE_LOG).unlink(missing_ok=True)
    for thread, last_stage in last_stages.items():
        try:
            records = [step.record for step in agent.history(thread)]
        except NotFound:
            records = []
        actions = _list_decision_actions(records)
        if last_stage != "started" and not any(record.kind == "review" for record in records):
            faults.append(f"{thread}: its pending review was lost")
        if last_stage in ("approve", "reject") and actions != [last_stage]:
            faults.append(f"{thread}: acknowledged {last_stage}, recorded {actions}")
        if not records:
            continue
        turn = agent.resume(thread)
        while turn.pending:
            (review,) = turn.pending
            if review.kind == "approval":
                turn = agent.approve(review.id, by="reviewer")
                continue
            outcome_counts["outcome reviews"] += 1
            was_paid = count_payments(log_directory)[thread, review.args["amount"]]
            turn = (agent.mark_done if was_paid else agent.run_again)(review.id, by="reviewer")
        payments = count_payments(log_directory)
        actual = (turn.reply, payments[thread, ALLOWED_AMOUNT], payments[thread, ESCALATED_AMOUNT])
        if actual != ("Done.", 1, actions != ["reject"]):
            faults.append(f"{thread}: recorded {actions}; reply and payment counts were {actual}")
    return faults


def _start_process(target, *args):
    """Run `target(pipe, *args)` in a daemon process. Return the process and the other pipe end."""
    parent_pipe, child_pipe = process_context.Pipe()
    process = process_context.Process(target=target, args=(child_pipe, *args), daemon=True)
    process.start()
    child_pipe.close()
    return process, parent_pipe


def _execute_commands(pipe, store_location, log_directory, barrier):
    """Apply each (action, review_id, delay) from `pipe`, and reply whether it was accepted."""
    agent = build_agent(store_location, log_directory)
    while command := pipe.recv():
        action, review_id, delay = command
        barrier.wait()
        time.sleep(delay)
        try:
            if action == "expire":
                agent.queue.expire()
            else:
                agent.decide(review_id, Decision(action, f"reviewer-{os.getpid()}"))
            pipe.send(True)
        except AlreadyDecided:
            pipe.send(False)


def _run_threads_until_killed(pipe, store_location, log_directory, thread_prefix):
    """Run threads forever. Send the duration of the first one, in seconds, to `pipe`."""
    agent = build_agent(store_location, log_directory)
    for index, action in enumerate(itertools.cycle(["approve", "approve", "reject"])):
        start_time = time.monotonic()
        run_thread(agent, log_directory, f"{thread_prefix}-{index}", action)
        if index == 0:
            pipe.send(time.monotonic() - start_time)


def _list_decision_actions(records):
    return [record.action for record in records if record.kind == "decision"]
