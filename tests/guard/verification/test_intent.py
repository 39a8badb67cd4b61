"""Calls whose values all have a source, but which are not what the request asks for."""

import random
from dataclasses import replace

import pytest

from sayso.guard.conversation import Message
from tests.support.guard_cases import NAMES, build_case, fit_on_approvals, update_args

TOOLS = ("archive", "suspend", "renew")


def build_task(seed, request="Please {tool} {name}.", tool=None, encode=list):
    rng = random.Random(seed)
    members = [
        {"name": n, "member": f"M{rng.randrange(10**5, 10**6)}"} for n in rng.sample(NAMES, 4)
    ]
    member, tool = members[seed % 4], tool or TOOLS[seed % 3]
    other_name = members[(seed + 1) % 4]["name"]
    text = request.format(tool=tool, name=member["name"], other=other_name)
    args = {"member": member["member"], "note": f"Done as asked for {member['name']}"}
    return build_case(text, tool, args, ("list_members", {}, encode(members)))


def build_dose(seed):
    dose, days = 20 + seed, 2 + seed % 9
    request = f"Give {dose} mg for {days} days" if seed % 2 else f"For {days} days, give {dose} mg"
    return build_case(request, "prescribe", {"dose": dose, "days": days})


def append_reply(case, reply):
    question = Message("assistant", "Shall I go ahead?")
    return replace(
        case, before=(*case.before[:-1], question, Message("user", reply), case.before[-1])
    )


@pytest.fixture(scope="module")
def scorer():
    confirmed = [append_reply(build_task(seed), "Yes") for seed in range(90, 110)]
    return fit_on_approvals([*map(build_task, range(90)), *confirmed, *map(build_dose, range(40))])


def get_reasons(scorer, case):
    return " ".join(scorer.score(case).evidence.unfamiliar)


@pytest.mark.parametrize(
    "case", [build_task(501), append_reply(build_task(501), "Yes"), build_dose(55)]
)
def test_score_correct_call_is_verified(scorer, case):
    assert get_reasons(scorer, case) == ""


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (build_task(501, "Please renew {name}.", "archive"), "Nothing in the request asks for"),
        (build_task(501, "Do not {tool} {name}."), "has a negation"),
        (build_task(501, "Bitte {name} nicht {tool}."), "has a negative word"),
        (build_task(501, "Please {tool} everyone except {name}."), "has an exception"),
        (build_task(501, "When did we {tool} {name}?"), "has a question"),
        (build_task(501, "Please {tool} {name} and {other}."), "which the call leaves out"),
        (append_reply(build_task(501), "Nein"), "has a reply"),
        (append_reply(build_task(501), "Yes, but tomorrow"), "has a reply"),
        (update_args(build_dose(55), dose=3, days=75), "dose is `3`"),
        (update_args(build_dose(55), days=""), "days is missing or empty"),
        (update_args(build_task(501), note="Done as asked for {name}"), "note is unlike"),
    ],
)
def test_score_mismatch_with_request_names_cause(scorer, case, expected):
    assert expected in get_reasons(scorer, case)


def test_score_text_naming_neighbouring_record_is_unverified(scorer):
    other_name = build_task(501, "{other}").before[1].text
    case = update_args(build_task(501), note=f"Done as asked for {other_name}")
    assert "belongs to another record" in get_reasons(scorer, case)


def test_score_identifier_in_other_letter_case_is_unverified(scorer):
    case = build_task(501)
    assert "member is" in get_reasons(
        scorer, update_args(case, member=case.call.args["member"].lower())
    )


@pytest.mark.parametrize(
    "encode",
    [
        lambda members: repr([tuple(member.values()) for member in members]),
        lambda members: {"rows": [list(member.values()) for member in members]},
        lambda members: "".join(f"<m><n>{m['name']}</n><i>{m['member']}</i></m>" for m in members),
        lambda members: "\n".join(f"{m['name']},{m['member']}" for m in members),
    ],
    ids=["tuples", "arrays", "xml", "csv"],
)
def test_score_result_format_verifies_only_the_requested_record(encode):
    fitted = fit_on_approvals(build_task(seed, encode=encode) for seed in range(40))
    case, neighbour = (
        build_task(501, f"Please {{tool}} {{{n}}}.", encode=encode) for n in ("name", "other")
    )
    assert get_reasons(fitted, case) == ""
    assert "member is" in get_reasons(fitted, neighbour)


@pytest.mark.parametrize(
    ("template", "convert"),
    [
        ("Refund ${}.{:02}", lambda units, cents: units * 100 + cents),
        ("Erstatte {},{:02} €", lambda units, cents: round(units + cents / 100, 2)),
    ],
    ids=["cents", "decimal comma"],
)
def test_score_amount_in_other_notation_is_verified(template, convert):
    def build(units, cents=37):
        return build_case(
            template.format(units, cents), "refund", {"amount": convert(units, cents)}
        )

    fitted = fit_on_approvals(map(build, range(100, 130)))
    assert get_reasons(fitted, build(412)) == ""
    assert "amount is" in get_reasons(fitted, update_args(build(412), amount=convert(413, 37)))


def test_score_second_call_for_one_requested_record_is_unverified():
    def build(seed, index, *earlier):
        drafts = [{"draft": f"D{seed}{n}7"} for n in range(3)]
        results = ("list_drafts", {}, drafts), *(("send", drafts[n], "Sent.") for n in earlier)
        return build_case(f"Send the first draft, item {seed}", "send", drafts[index], *results)

    fitted = fit_on_approvals(build(seed, 0) for seed in range(100, 130))
    assert get_reasons(fitted, build(500, 0)) == ""
    assert "draft is" in get_reasons(fitted, build(500, 1, 0))


def test_score_late_call_of_long_turn_does_not_report_first_value_as_unused():
    def build(first, step):
        results = [("ship", {"order": first + n}, {"next": first + n + 1}) for n in range(step)]
        return build_case(f"Ship from order {first} on", "ship", {"order": first + step}, *results)

    fitted = fit_on_approvals(build(1000 * n, n % 4) for n in range(100, 180))
    assert "leaves out" not in get_reasons(fitted, build(500_000, 70))
