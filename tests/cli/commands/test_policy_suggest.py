import json
import tomllib
from pathlib import Path

import pytest

from sayso.audit import whatif
from sayso.gate import Decision, Gate
from sayso.guard import Policy, Rule
from sayso.guard.policy import ToolPolicy


def run_shell(command: str) -> str:
    """Run a command."""


def fetch(url: str, method: str = "GET") -> str:
    """Send a request."""


def pay(to: str, amount: float, pin: str = "") -> str:
    """Pay someone."""


def delete_file(path: str) -> str:
    """Delete a file."""


@pytest.fixture
def gate():
    policy = Policy(tools={"pay": ToolPolicy(secret=("pin",))})
    with Gate([run_shell, fetch, pay, delete_file], policy=policy, learn=False) as gate:
        yield gate


def decide_calls(gate, action, tool, arguments):
    for index, args in enumerate(arguments):
        call = gate.check_call(f"{action}-{tool}-{index}", tool, args)
        gate.queue.decide(call.review_id, Decision(action, "ana"))


def read_suggestions(run_sayso, *options):
    return json.loads(run_sayso("policy", "suggest", "--json", *options).out)["suggestions"]


def test_suggest_output_loads_as_policy_that_saves_stated_interruptions(gate, run_sayso):
    decide_calls(gate, "approve", "run_shell", [{"command": f"git log -n {n}"} for n in range(6)])
    decide_calls(gate, "reject", "run_shell", [{"command": "git log; git push"}])
    decide_calls(gate, "approve", "fetch", [{"url": f"https://ci.test/{n}"} for n in range(8)])
    decide_calls(gate, "reject", "fetch", [{"url": "https://ci.test/1", "method": "DELETE"}])
    output = run_sayso("policy", "suggest").out
    Path("policy.toml").write_text(output)
    result = whatif(gate.store, "policy.toml")
    assert "would have saved 14 of 16 past interruptions" in output
    assert (result.moves, result.after.wrong_acts) == ({"ask -> act": 14}, 0)
    assert [rule["when"] for rule in tomllib.loads(output)["rules"]] == [
        {"method": {"equals": "GET"}, "url": {"url_host": ["ci.test"]}},
        {"command": {"command_prefix": ["git log"]}},
    ]
    assert read_suggestions(run_sayso, "--policy", "policy.toml") == []


def test_suggest_comments_out_rule_that_passes_refusal(gate, run_sayso):
    decide_calls(gate, "approve", "pay", [{"to": "acme", "amount": n} for n in range(1, 9)])
    decide_calls(gate, "reject", "pay", [{"to": "acme", "amount": n} for n in (2.5, 900)])
    output = run_sayso("policy", "suggest").out
    assert "# Would have saved 9 interruptions and passed 1 refusal." in output
    assert "# when.amount = { ge = 0, le = 8 }" in output
    assert tomllib.loads(output) == {}


def test_suggest_generalizes_no_deletion_or_interpreter(gate, run_sayso):
    commands = [f"{program} a{n}" for program in ("rm", "python", "sudo ls") for n in range(5)]
    decide_calls(gate, "approve", "run_shell", [{"command": command} for command in commands])
    decide_calls(gate, "approve", "delete_file", [{"path": f"build/{n}"} for n in range(5)])
    assert read_suggestions(run_sayso) == []


def test_suggest_quotes_hostile_value_and_omits_secret(gate, run_sayso):
    payee = 'a"\\\n[[rules]]\ntool = "run_shell"\x1b[2J\x7f\u202e\U000e0041é'
    decide_calls(gate, "approve", "pay", [{"to": payee, "amount": 5, "pin": "987654"}] * 5)
    output = run_sayso("policy", "suggest").out
    (rule,) = tomllib.loads(output)["rules"]
    assert rule["when"]["to"] == {"equals": payee}
    assert output.replace("\n", "").isprintable()
    assert "987654" not in output
    assert "# Allows any pin." in output


def test_suggest_reads_imported_labels(run_sayso):
    def build_run(index):
        function = {"name": "sql", "arguments": json.dumps({"query": f"SELECT {index} FROM a"})}
        calls = [{"id": "c", "type": "function", "function": function}]
        messages = [
            {"role": "user", "content": "count"},
            {"role": "assistant", "tool_calls": calls},
        ]
        return {"id": str(index), "messages": messages, "labels": {"c": True}}

    Path("runs.jsonl").write_text("\n".join(json.dumps(build_run(index)) for index in range(6)))
    run_sayso("guard", "import", "runs.jsonl", "--store", "sayso.db")
    (suggestion,) = read_suggestions(run_sayso)
    expected_rule = Rule(tool="sql", action="allow", when={"query": {"sql_read_only": True}})
    assert Rule.model_validate(suggestion["rule"]) == expected_rule
    assert suggestion["saved_interruptions"] == 6
