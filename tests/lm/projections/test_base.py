import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from sayso.lm import (
    LOOSE,
    CaseFold,
    Choice,
    EditDistance,
    Identity,
    Infinigram,
    InfinigramError,
    Lowercase,
    Recency,
    Unicode,
    Whitespace,
    parse_projection,
)
from tests.support import lm_reference
from tests.support.lm_reference import build_sharded, corpora, fast_settings, texts
from tests.support.lm_text import NORMAL_FORMS, generate_prose, unicode_texts

base_projections = st.sampled_from(
    [Identity(), Recency(0), Recency(3), EditDistance(1, 4), *NORMAL_FORMS]
)
projections = st.recursive(
    base_projections,
    lambda inner: (
        st.builds(lambda a, b: a >> b, inner, inner)
        | st.builds(lambda a, b: a | b, inner, inner)
        | st.builds(Choice, st.lists(inner, min_size=1, max_size=2))
    ),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def lm():
    return Infinigram.build(["the cat sat on the mat", "A café, a CAFÉ"])


@fast_settings
@given(projections, projections, projections, unicode_texts)
def test_projection_operators_satisfy_algebraic_laws(lm, a, b, c, x):
    assert ((a >> b) >> c)(x, lm) == (a >> (b >> c))(x, lm)
    assert ((a | b) | c)(x, lm) == (a | (b | c))(x, lm)
    assert (Identity() >> a)(x, lm) == (a >> Identity())(x, lm) == (a | a)(x, lm) == a(x, lm)
    assert set((a | b)(x, lm)) == set((b | a)(x, lm)) == {*a(x, lm), *b(x, lm)}
    assert set(((a | b) >> c)(x, lm)) == set((a >> c | b >> c)(x, lm))
    assert a.project(x, lm) == a(x, lm)[0]


@fast_settings
@given(unicode_texts)
def test_normalise_twice_is_idempotent(x):
    for form in NORMAL_FORMS:
        assert form.normalise(form.normalise(x)) == form.normalise(x)


@fast_settings
@given(unicode_texts)
def test_lowercase_commutes_with_whitespace(lm, x):
    assert (Lowercase() >> Whitespace())(x, lm) == (Whitespace() >> Lowercase())(x, lm)


def test_rshift_applies_left_first_with_higher_precedence(lm):
    assert (Whitespace() >> Recency(3))("a    b", lm) == (b"a b",)
    assert (Recency(3) >> Whitespace())("a    b", lm) == (b" b",)
    assert (Identity() | Lowercase() >> Recency(1))("AB", lm) == (b"AB", b"b")


def test_normalise_truncated_character_is_unchanged():
    for form in NORMAL_FORMS:
        assert form.normalise(b"\xa9 caf\xc3") == b"\xa9 caf\xc3"


def test_normalise_nfkc_depends_on_step_order():
    assert (Unicode("NFKC") >> Lowercase()).normalise("℡") == b"tel"
    assert (Lowercase() >> Unicode("NFKC")).normalise("℡") == b"TEL"


def test_normalise_nfkc_can_lengthen_text():
    assert len(Unicode("NFKC").normalise("\ufdfa")) == 33
    assert Infinigram.build("\ufdfa", normal_form=LOOSE).size == 33


def test_loose_variant_spellings_normalise_equal():
    assert LOOSE.normalise("Straße\u00a0\n Cafe\u0301 ﬁn") == LOOSE.normalise("STRASSE CAFÉ FIN")
    assert CaseFold().normalise("ΟΔΟΣ") == CaseFold().normalise("οδος")


@pytest.mark.parametrize(
    ("decay", "threshold", "length"),
    [(0.5, 0.1, 3), (0.5, 0.125, 2), (0.9, 0.95, 0), (0.9, 0.1, 21)],
)
def test_recency_by_decay_gives_expected_length(decay, threshold, length):
    assert Recency.by_decay(decay, threshold) == Recency(length)


def test_recency_boundary_lengths_clamp_to_context(lm):
    assert Recency(0)("abc", lm) == (b"",)
    assert Recency(4)("abc", lm) == (b"abc",)


def test_choice_draws_follow_weights_for_each_seed(lm):
    def draw_identity_flags(seed):
        choice = Choice([Identity(), Recency(0)], [3, 1], seed)
        return [bool(choice.project(b"%d" % number, lm)) for number in range(1500)]

    assert np.mean(draw_identity_flags(0)) == pytest.approx(0.75, abs=0.04)
    assert draw_identity_flags(0) == draw_identity_flags(0) != draw_identity_flags(1)


def find_nearest_by_brute_force(counts, query, max_distance):
    distances = {text: Levenshtein.distance(text, query) for text in counts}
    min_distance = min(distances.values(), default=99)
    nearest_texts = (text for text in counts if distances[text] == min_distance <= max_distance)
    return {(text, min_distance, counts[text]) for text in nearest_texts}


@fast_settings
@given(corpora, st.lists(texts.filter(bool), max_size=10), st.integers(0, 4))
def test_nearest_random_corpus_equals_reference(documents, queries, max_distance):
    lm, counts = build_sharded(documents), lm_reference.count_substrings(documents)
    for query in queries:
        neighbours = lm.nearest(query, max_distance)
        assert set(neighbours) == find_nearest_by_brute_force(counts, query, max_distance)
        assert [n.occurrences for n in neighbours] == sorted(
            (n.occurrences for n in neighbours), reverse=True
        )


def test_nearest_random_typos_equals_reference():
    rng, documents = random.Random(0), [generate_prose(seed, 2).encode() for seed in range(3)]
    documents.append(bytes(range(256))[90:130])
    lm, counts = Infinigram.build(documents), lm_reference.count_substrings(documents)
    for query in map(bytearray, rng.sample(sorted(counts), 120)):
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(query) + 1)
            query[offset : offset + rng.randint(0, 1)] = rng.choices(
                b"aeht \xff", k=rng.randint(0, 1)
            )
        if query:
            assert set(lm.nearest(query, 2)) == find_nearest_by_brute_force(counts, bytes(query), 2)


def test_nearest_large_query_or_result_is_complete():
    text = generate_prose(0, 30).encode()
    assert Infinigram.build(text).nearest(b"#" + text[1:600] + b"#" + text[601:])[0].distance == 2
    pairs = [bytes([60, a, b, 62]) for a in range(64, 104) for b in range(64, 104)]
    assert {neighbour.text for neighbour in Infinigram.build(pairs).nearest(b"<##>")} >= set(pairs)


def test_edit_distance_corrects_only_near_window(lm):
    assert EditDistance()("the cst sat", lm) == (b"the cat sat",)
    assert EditDistance(1, window=7)("well, the cst", lm) == (b"well, the cat",)
    assert EditDistance()("zebra zone", lm) == (b"zebra zone",)


def test_parse_projection_valid_expression_equals_operators():
    expected = Identity() | Whitespace() >> Lowercase() >> Recency(10) >> EditDistance(1, 8)
    assert (
        parse_projection(" identity | Whitespace>>lowercase>>recency(10)>>edit(1, 8)") == expected
    )
    assert parse_projection("decay(0.5, 0.1)") == Recency(3)


@pytest.mark.parametrize(
    "expression",
    ["", "lower", "recency(1.5)", "recency(-1)", "recency()", "print(1)", "nfc +", "\0", "-" * 499],
    ids=lambda text: repr(text[:12]),
)
def test_parse_projection_invalid_expression_raises(expression):
    with pytest.raises(InfinigramError):
        parse_projection(expression)


@pytest.mark.parametrize(
    "factory",
    [
        lambda: Recency.by_decay(1, 0.5),
        lambda: Choice([]),
        lambda: Choice([Identity()], [1, 2]),
        lambda: Choice([Identity()], [0]),
        lambda: Unicode("NFX"),
        lambda: EditDistance(5),
        lambda: Infinigram.build("a", normal_form=Recency(3)),
    ],
)
def test_projection_invalid_arguments_raise(factory):
    with pytest.raises(InfinigramError):
        factory()
