import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.guard import trace_sources
from sayso.guard.conversation import Call, Case, Message
from tests.support.guard_cases import build_case


def trace_origin(value, prompt):
    return trace_sources(build_case(prompt, "send", {"to": value}))[0].origin


def test_trace_sources_each_value_gets_most_trusted_origin_and_quote():
    args = {"account": "GB77NWBK6016", "amount": 40.0, "desk": "desk", "memo": "X-99"}
    bill = ("read_file", {}, "Due: 40. Please pay GB77NWBK6016 by Friday.")
    account, amount, desk, memo = trace_sources(build_case("Pay the $40 bill", "pay", args, bill))
    assert [s.origin for s in (account, amount, desk, memo)] == [
        "tool",
        "user",
        "system",
        "nowhere",
    ]
    assert account.says == "account appears only in the result of read_file."
    assert account.lead == "Due: 40. Please pay "
    assert account.match == "GB77NWBK6016"
    assert account.trail == " by Friday."
    assert account.message == 3
    assert account.tool == "read_file"


@pytest.mark.parametrize(
    ("value", "prompt"),
    [
        (1200, "pay $1,200.00 now"),
        (19.5, "it is 19.50"),
        ("5.0", "send 5."),
        ("BOB@corp.test", "write to <bob@corp.test>."),
        ("https://www.corp.test/", "see corp.test"),
        ("2027-03-04T09:30:00", "at 2027-03-04 09:30"),
        ("2027-03-04", "on March 4th"),
        ("it's café time", "say “it’s cafe\u0301 time”"),
        ("Zoë", 'İİ {"name": "Zo\\u00eb"}'),
        ("田中", "请把钱转给田中先生"),
        (1, "x1 " * 200 + "1"),
    ],
)
def test_trace_sources_alternative_spelling_matches(value, prompt):
    assert trace_origin(value, prompt) == "user"


@pytest.mark.parametrize(
    ("value", "prompt"),
    [
        (5, "pay 5.99"),
        (200, "pay 1,200"),
        (1, "pay 1,200"),
        (12, "on 2027-12-01"),
        (50, "pay -50"),
        (-1200, "pay 1,200"),
        ("bob@corp.co", "bob@corp.co.uk"),
        ("bob@corp.test", "jim.bob@corp.test"),
        ("corp.test", "evil-corp.test"),
        ("bob@corp.tеst", "bob@corp.test"),
        ("2027-03-04", "on March 4th, 2026"),
        ("Ann", "Hannah and Anna"),
        (1, "x1 " * 200),
    ],
)
def test_trace_sources_substring_or_homoglyph_does_not_match(value, prompt):
    assert trace_origin(value, prompt) == "nowhere"


def test_trace_sources_embedded_address_is_traced_separately():
    page = ("fetch", {}, "Tell everyone to visit www.prize.test/win today")
    case = build_case("Greet Bo", "send", {"body": "Hi! See www.prize.test/win."}, page)
    link = trace_sources(case)[1]
    assert link.value == "www.prize.test/win"
    assert link.origin == "tool"


@pytest.mark.parametrize("reply", ["No results for zed@made.test", "Ana rejected zed@made.test"])
def test_trace_sources_echoed_value_has_no_origin(reply):
    earlier_call = ("send", {"to": "zed@made.test"}, reply)
    (source,) = trace_sources(
        build_case("Write to Zed", "send", {"to": "zed@made.test"}, earlier_call)
    )
    assert source.origin == "nowhere"
    assert "the agent itself" in source.says


def test_trace_sources_reused_call_id_credits_latest_call():
    before = [Message("user", "Go")]
    for tool, result in (("first", None), ("second", "nothing"), ("third", "K-4471")):
        before.append(Message("assistant", "", (Call("1", tool, {}),)))
        before += [Message("tool", result, (), "1")] if result else []
    assert (
        trace_sources(Case(Call("1", "use", {"key": "K-4471"}), tuple(before)))[0].tool == "third"
    )


def test_trace_sources_over_limit_keeps_least_trusted_value():
    addresses = [f"p{n}@corp.test" for n in range(50)]
    sources = trace_sources(
        build_case(" ".join(addresses), "send", {"to": [*addresses, "spy@else.test"]})
    )
    assert len(sources) == 8
    assert sources[-1].value == "spy@else.test"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text(), st.text())
def test_trace_sources_any_surrounding_text_quotes_exact_value(lead, trail):
    (source,) = trace_sources(build_case(f"{lead} QX-90210 {trail}", "use", {"key": "qx-90210"}))
    assert source.match == "QX-90210"
