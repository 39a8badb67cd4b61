"""Times `Policy.rule_for` with 1,000 rules, spread over 100 tools or all on one tool.

The last rows add the lookup among 10,000 grants of one user for one tool, in a SQLite store.

    python benchmarks/policy_speed.py

Every call has new arguments, so each is parsed. About half of the calls match a rule.
"""

import random
import statistics
import time
from collections.abc import Callable

from sayso.gate import AgentConfig, Store
from sayso.gate._grants.keys import CallKeys, build_grant_row
from sayso.gate._grants.matching import GrantQuery, LiveGrantFinder
from sayso.gate._storage.event_log import begin_thread_transaction
from sayso.gate._storage.grants import insert_grant
from sayso.gate.records import GrantRecord
from sayso.guard import Policy, Rule
from sayso.guard._wide_scope import propose_wide_scope

RULE_COUNT = 1_000
GRANT_COUNT = 10_000
CALL_COUNT = 2_000
ACTIONS = ("allow", "allow", "ask", "escalate", "block")
# For each kind: the argument, the condition of rule `i`, and a value of call `n` that matches it.
KINDS: dict[str, tuple[str, Callable[[int], object], Callable[[int, int], object]]] = {
    "command_prefix": (
        "command",
        lambda i: {"command_prefix": [f"deploy service{i}"]},
        lambda i, n: f"deploy service{i} --build {n} && deploy service{i} --check",
    ),
    "path_under": (
        "path",
        lambda i: {"path_under": [f"src/m{i}"]},
        lambda i, n: f"src/m{i}/{n}.py",
    ),
    "url_host": (
        "url",
        lambda i: {"url_host": [f"*.team{i}.test"]},
        lambda i, n: f"https://api.team{i}.test/items/{n}",
    ),
    "email_domain": (
        "to",
        lambda i: {"email_domain": [f"corp{i}.test"]},
        lambda i, n: f"user{n}@corp{i}.test",
    ),
    "one_of": ("account", lambda i: {"one_of": [f"A-{i}", f"B-{i}"]}, lambda i, n: f"A-{i}"),
    "matches": (
        "subject",
        lambda i: {"matches": f"Case {i:04}: .*"},
        lambda i, n: f"Case {i:04}: {n}",
    ),
    "bounds": ("amount", lambda i: {"ge": i, "lt": i + 1}, lambda i, n: i + n / CALL_COUNT),
}


# For each kind of grant: the arguments of call `n`, which grant `i` covers.
GRANT_KINDS: dict[str, Callable[[int, int], dict[str, object]]] = {
    "exact": lambda i, n: {"command": f"make target{i}"},
    "command": lambda i, n: {"command": f"git log -n {n} | head -5", "cwd": f"/srv/p{i}"},
    "path": lambda i, n: {"path": f"docs/d{i}/{n}.md"},
    "host": lambda i, n: {"url": f"https://h{i}.example.test/items/{n}"},
}


def build_policy(kinds: list[str], tool_count: int) -> Policy:
    rules = []
    for index in range(RULE_COUNT):
        argument, build_condition, _ = KINDS[kinds[index % len(kinds)]]
        tool, action = f"tool{index % tool_count}", ACTIONS[index % len(ACTIONS)]
        rules.append(Rule(tool=tool, action=action, when={argument: build_condition(index)}))
    return Policy(rules=rules)


def build_calls(kinds: list[str], tool_count: int) -> list[tuple[str, dict[str, object]]]:
    rng, calls = random.Random(0), []
    for number in range(CALL_COUNT):
        index = rng.randrange(2 * RULE_COUNT)
        argument, _, build_value = KINDS[kinds[index % len(kinds)]]
        calls.append(
            (f"tool{index % tool_count}", {"amount": -1, argument: build_value(index, number)})
        )
    return calls


def print_timings(name: str, decide: Callable[..., object], calls: list[tuple]) -> None:
    durations, match_count = [], 0
    for call in calls:
        start = time.perf_counter()
        match_count += decide(*call) is not None
        durations.append(1000 * (time.perf_counter() - start))
    median, p99 = statistics.median(durations), statistics.quantiles(durations, n=100)[-1]
    print(f"{name:36} {median:9.3f} {p99:9.3f} {match_count / len(calls):8.0%}")


def print_grant_timings(kind: str) -> None:
    """No rule matches these calls, so each one passes all rules and then the lookup."""
    tool, rng = "tool0", random.Random(0)
    config = AgentConfig(policy=build_policy([*KINDS], 1))
    with Store(":memory:") as store:
        with begin_thread_transaction(store, "t", {"agent": "default", "owner": "ana"}) as writer:
            for index in range(GRANT_COUNT):
                args = {"amount": -1} | GRANT_KINDS[kind](index, 0)
                scope = propose_wide_scope("fetch_or_read", args, {})
                record = GrantRecord(
                    call="", grant=str(index), by="ana", remember="always", wide_scope=scope
                )
                keys = CallKeys(config, tool, args)
                insert_grant(
                    writer.db, build_grant_row(writer.thread, record, writer.now, tool, keys)
                )
        finder = LiveGrantFinder(store)

        def find_rule_or_grant(args: dict[str, object]) -> object:
            query = GrantQuery("", "t", "ana", config, tool, args)
            return config.policy.rule_for(tool, args) or finder.find_grant(query)

        calls = [
            ({"amount": -1} | GRANT_KINDS[kind](rng.randrange(2 * GRANT_COUNT), number),)
            for number in range(CALL_COUNT)
        ]
        print_timings(f"and 10,000 {kind} grants", find_rule_or_grant, calls)


def main() -> None:
    print(f"{'1,000 rules':36} {'median ms':>9} {'p99 ms':>9} {'matched':>8}")
    workloads = [("all kinds, 100 tools", [*KINDS], 100), ("all kinds, one tool", [*KINDS], 1)]
    workloads += [(f"{kind}, one tool", [kind], 1) for kind in KINDS]
    for name, kinds, tool_count in workloads:
        print_timings(
            name, build_policy(kinds, tool_count).rule_for, build_calls(kinds, tool_count)
        )
    for kind in GRANT_KINDS:
        print_grant_timings(kind)


if __name__ == "__main__":
    main()
