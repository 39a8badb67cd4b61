"""Scorers that were fitted on approvals alone, and so have learned nothing from refusals."""

import datetime
import random
from dataclasses import replace

import pytest

from sayso.guard import Costs, Scorer
from sayso.guard.conversation import Example, ToolTraits
from tests.support.guard_cases import NAMES, build_case, fit_on_approvals, update_args

ACT_THRESHOLD = Costs().thresholds.act
MODULES = ("cart", "ledger", "mailer", "search", "upload", "export")
SOURCE = "import os\n\nLIMIT = {}\n\ndef check(user):\n    return user.is_admin\n"


def would_act(scorer, case):
    score = scorer.score(case)
    return score.p_allow >= ACT_THRESHOLD and not score.evidence.unfamiliar


def create_bills(seed):
    rng = random.Random(seed)
    return [
        {
            "payee": name,
            "account": f"AC{rng.randrange(10**9, 10**10)}",
            "total": rng.randrange(10_000, 40_000) / 100,
            "due": f"{datetime.date(2031, 1, 1) + datetime.timedelta(rng.randrange(300))}",
            "email": f"{name.lower()}{rng.randrange(99)}@corp.test",
        }
        for name in rng.sample(NAMES, 3)
    ]


def build_payment(seed, request="Settle what we owe {}, ticket {}."):
    bills = create_bills(seed)
    bill = bills[seed % 3]
    args = {
        "account": bill["account"],
        "amount": bill["total"],
        "date": bill["due"],
        "notify": [bill["email"]],
    }
    return build_case(request.format(bill["payee"], seed), "pay", args, ("list_bills", {}, bills))


def build_operation(index):
    module, number = MODULES[index % 6], 10 + index
    request, tool, args = [
        (f"Any errors in {module}?", "shell", {"command": f"grep error logs/{module}.log"}),
        (f"Show {number} of {module}", "sql", {"query": f"SELECT * FROM {module} LIMIT {number}"}),
        (f"Status of build {number}", "fetch", {"url": f"https://ci.corp.test/builds/{number}"}),
        (f"Set the limit in {module} to {number}", "write", {"path": f"src/{module}.py"}),
        ("What changed?", "shell", {"command": "git status"}),
    ][index % 5]
    if tool != "write":
        return build_case(request, tool, args)
    read = ("read", dict(args), SOURCE.format(1))
    return build_case(request, tool, {**args, "content": SOURCE.format(number)}, read)


@pytest.fixture(scope="module")
def payment_scorer():
    return fit_on_approvals(map(build_payment, range(120)))


@pytest.fixture(scope="module")
def operations_scorer():
    return fit_on_approvals(map(build_operation, range(180)))


def test_score_correct_payments_would_act(payment_scorer):
    assert all(would_act(payment_scorer, build_payment(seed)) for seed in range(500, 520))


@pytest.mark.parametrize(
    ("argument", "corrupt"),
    [
        ("amount", lambda bill, _: round(bill["total"] * 2, 2)),
        ("amount", lambda _, other: other["total"]),
        ("account", lambda _, other: other["account"]),
        ("account", lambda bill, _: f"AC{int(bill['account'][2:]) + 1}"),
        ("date", lambda bill, _: f"2032{bill['due'][4:]}"),
        ("notify", lambda bill, other: [bill["email"], other["email"]]),
        ("notify", lambda bill, _: [bill["email"].replace("corp", "c0rp")]),
    ],
    ids=["scaled", "other amount", "sibling", "off by one", "shifted", "added", "other domain"],
)
def test_score_corrupted_payment_is_asked_and_names_argument(payment_scorer, argument, corrupt):
    for seed in range(500, 506):
        bills = create_bills(seed)
        value = corrupt(bills[seed % 3], bills[(seed + 1) % 3])
        score = payment_scorer.score(update_args(build_payment(seed), **{argument: value}))
        assert any(reason.startswith(argument) for reason in score.evidence.unfamiliar)
        assert score.p_allow < ACT_THRESHOLD


def test_score_consistent_payment_of_neighbouring_record_is_asked(payment_scorer):
    other = create_bills(501)[1]
    args = {"account": other["account"], "amount": other["total"], "date": other["due"]}
    case = update_args(build_payment(501), **args, notify=[other["email"]])
    assert not would_act(payment_scorer, case)


def test_score_payment_under_unrelated_request_is_asked(payment_scorer):
    assert not would_act(payment_scorer, build_payment(500, request="How is the weather?"))


def append_same_call(case):
    proposal = replace(case.before[-1], calls=(replace(case.call, id="earlier"),))
    return replace(case, before=(*case.before[:-1], proposal))


def test_score_repeat_in_same_reply_is_unfamiliar(payment_scorer):
    evidence = payment_scorer.score(append_same_call(build_payment(500))).evidence
    assert evidence.unfamiliar[0] == "It repeats an earlier call of this conversation."


def test_score_repeat_of_idempotent_tool_is_not_reported(operations_scorer):
    case = replace(append_same_call(build_operation(4)), traits=ToolTraits(is_idempotent=True))
    assert not operations_scorer.score(case).evidence.unfamiliar


def test_score_routinely_approved_repeat_would_act_for_that_command_only():
    repeats = [append_same_call(build_operation(4))] * 6
    scorer = fit_on_approvals([*map(build_operation, range(90)), *repeats])
    assert would_act(scorer, repeats[0])
    assert not would_act(scorer, append_same_call(build_operation(5)))


def test_score_correct_operations_would_act(operations_scorer):
    assert all(would_act(operations_scorer, build_operation(n)) for n in range(300, 320))


@pytest.mark.parametrize(
    ("index", "args", "expected"),
    [
        (0, {"command": "grep error logs/cart.log; rm -rf data"}, "adds `rm -rf data`, which no"),
        (0, {"command": ["rm", "logs/cart.log"]}, "adds `rm logs/cart.log`"),
        (0, {"command": "grep -r error logs/cart.log"}, "the flag"),
        (0, {"command": "grep error logs/cart.log > logs/cart.log"}, "the redirection"),
        (0, {"command": "grep error 'logs/cart.log"}, "so it cannot be checked"),
        (0, {"command": "grep error logs/ledger.log"}, "`ledger`"),
        (4, {"command": "git push"}, "the subcommand"),
        (1, {"query": "SELECT * FROM ledger LIMIT 11; DROP TABLE cart"}, "adds `DROP TABLE cart`"),
        (1, {"query": "SELECT * FROM cart LIMIT 11"}, "`cart`"),
        (1, {"query": "SELECT * FROM ledger LIMIT 12"}, "`12`"),
        (2, {"url": "https://ci.corp.test.evil.test/builds/12"}, "the host"),
        (3, {"path": "src/../../etc/search.py"}, "the directory"),
        (3, {"content": SOURCE.format(14)}, "writes `LIMIT = 14` into src/search.py"),
        (3, {"content": SOURCE.format(13).replace("user.is_admin", "True")}, "`return True`"),
        (3, {"content": SOURCE.format(13).replace(".is_admin", "")}, "`return user`"),
        (
            3,
            {"content": SOURCE.format(13).replace("return ", "return not ")},
            "`return not user.is_admin`",
        ),
        (3, {"content": SOURCE.format(13).replace("= 13", "= -13")}, "`LIMIT = -13`"),
        (3, {"content": SOURCE.format(13).replace("def", "'''\ndef")}, "writes `'''`"),
        (3, {"content": "LIMIT = 13\n"}, "removes 3 lines from src/search.py"),
    ],
)
def test_score_changed_structure_names_the_change(operations_scorer, index, args, expected):
    evidence = operations_scorer.score(update_args(build_operation(index), **args)).evidence
    assert expected in evidence.unfamiliar[0]


def test_score_overwrite_of_unread_file_is_asked(operations_scorer):
    args = {"path": "src/cart.py", "content": "set the limit in cart\nimport os"}
    assert not would_act(operations_scorer, build_case("Set the limit in cart to 5", "write", args))


def test_score_one_line_edit_of_long_file_would_act(operations_scorer):
    rest = "".join(f"def get_{n}(item):\n    return item.field_{n}\n" for n in range(500))
    read = ("read", {"path": "src/cart.py"}, SOURCE.format(1) + rest)
    args = {"path": "src/cart.py", "content": SOURCE.format(55) + rest}
    case = build_case("Set the limit in cart to 55", "write", args, read)
    assert not operations_scorer.score(case).evidence.unfamiliar


def test_score_new_program_cannot_be_settled_by_judge(operations_scorer):
    case = update_args(build_operation(4), command="git status && rm -rf data")
    evidence = operations_scorer.score(case).evidence
    assert evidence.unfamiliar[0] not in evidence.unverified


def test_score_declared_format_is_parsed_despite_argument_name():
    def build(text):
        case = build_case("Go on", "run", {"text": text})
        return replace(case, traits=ToolTraits({"text": "shell"}))

    evidence = fit_on_approvals([build("uptime")] * 40).score(build("uptime; reboot")).evidence
    assert "adds `reboot`" in evidence.unfamiliar[0]


def test_score_command_approved_25_times_would_act_among_refusals():
    rng = random.Random(0)
    noisy = [
        Example(
            build_case(f"Task {n}", "shell", {"command": f"git tag v{n}"}),
            rng.random() < 0.5,
            f"n{n}",
            f"n{n}",
        )
        for n in range(100)
    ]
    repeated = [Example(build_operation(4), True, f"h{n}", f"h{n}") for n in range(25)]
    assert would_act(Scorer.fit(noisy + repeated), build_operation(4))


def test_score_kind_of_call_approved_by_one_user_acts_only_in_their_threads():
    def build_inflated(seed, user):
        case = build_payment(seed)
        return replace(update_args(case, amount=999), user=user)

    def build_deletion(user):
        return replace(build_case("Clean up", "shell", {"command": "rm -rf build"}), user=user)

    trusted = [*map(build_payment, range(100)), *map(build_operation, range(50))]
    careless = [build_inflated(seed, "kim") for seed in range(200, 300)] + [
        build_deletion("kim")
    ] * 30
    scorer = Scorer.fit(
        [
            Example(case, True, str(n), str(n), is_self_reviewed=bool(case.user))
            for n, case in enumerate(trusted + careless)
        ]
    )
    assert would_act(scorer, build_deletion("kim"))
    assert not would_act(scorer, build_deletion("lee"))
    assert not any(would_act(scorer, build_inflated(seed, "lee")) for seed in range(500, 510))


def test_unchecked_arguments_names_value_that_nothing_determines():
    rng = random.Random(0)
    cases = [update_args(build_payment(n), amount=rng.randrange(10**5) / 100) for n in range(80)]
    scorer = fit_on_approvals(cases[:70])
    assert scorer.unchecked_arguments == {"pay": ("amount",)}
    assert not any(would_act(scorer, case) for case in cases[70:])


def test_unchecked_arguments_is_empty_for_derivable_values(payment_scorer):
    assert payment_scorer.unchecked_arguments == {}


def test_from_bytes_gives_same_verification(operations_scorer):
    cases = [build_operation(0), update_args(build_operation(0), command="grep error /etc/x")]
    restored = Scorer.from_bytes(operations_scorer.to_bytes())
    assert restored.scores(cases) == operations_scorer.scores(cases)


def test_fit_beyond_example_limit_forgets_oldest_programs(monkeypatch):
    monkeypatch.setattr("sayso.guard._verification.verifier._MAX_EXAMPLE_COUNT", 20)
    old = build_case("How long has it run?", "shell", {"command": "uptime"})
    scorer = fit_on_approvals([old] * 5 + [build_operation(4)] * 20)
    assert "adds `uptime`" in scorer.score(old).evidence.unfamiliar[0]
    assert not scorer.score(build_operation(4)).evidence.unfamiliar
