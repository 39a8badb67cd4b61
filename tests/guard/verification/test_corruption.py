import random

from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.guard._corruption import list_corruptions
from sayso.guard._verification.atoms import Leaf, iter_syntax_atoms
from tests.support.guard_cases import build_case, build_payment_case

JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text("a1 @.-:/\n$é"),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text("ab"), children, max_size=3)
    ),
    max_leaves=6,
)


def test_list_corruptions_changes_each_argument_and_the_request():
    rng = random.Random(0)
    case, other = build_payment_case(rng), build_payment_case(rng)
    arguments = {corruption.argument for corruption in list_corruptions(case, rng, [other])}
    assert arguments == {"to", "amount", "the request"}


def test_list_corruptions_keeps_json_types():
    rng = random.Random(0)
    corruptions = list_corruptions(build_payment_case(rng), rng, [])
    assert {type(corruption.case.call.args["amount"]) for corruption in corruptions} == {int}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(["to", "command", "path", "ids"]), JSON_VALUES))
def test_list_corruptions_any_arguments_gives_different_calls(args):
    case = build_case(f"Use {args}", "run", args, ("read", {}, args))
    assert all(c.case.call.args != args for c in list_corruptions(case, random.Random(0), []))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text("ab1_ @.-;|\n"))
def test_iter_syntax_atoms_covers_every_letter_and_digit(text):
    atoms = list(iter_syntax_atoms(Leaf(("command",), "command", text)))
    covered = {index for atom in atoms for index in range(atom.start, atom.end)}
    assert covered >= {index for index, character in enumerate(text) if character.isalnum()}
