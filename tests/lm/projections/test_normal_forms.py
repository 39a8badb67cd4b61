import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.lm import (
    LOOSE,
    CaseVariants,
    Infinigram,
    InfinigramError,
    Lowercase,
    Stem,
    StemVariants,
    UnicodeVariants,
    WhitespaceVariants,
)
from sayso.lm._corpus import offset_map
from tests.support import lm_reference
from tests.support.lm_reference import fast_settings
from tests.support.lm_text import NORMAL_FORMS, generate_prose, unicode_texts

forms = st.sampled_from(NORMAL_FORMS)


@fast_settings
@given(forms, st.lists(unicode_texts, max_size=3), unicode_texts)
def test_queries_with_normal_form_equal_reference(form, documents, query):
    lm = Infinigram.build(documents, normal_form=form)
    normalised, target = list(map(form.normalise, documents)), form.normalise(query)
    suffix = lm_reference.find_longest_suffix(normalised, target)
    assert lm.longest_suffix(query) == (
        len(suffix),
        lm_reference.count_occurrences(normalised, suffix),
    )
    assert lm.count(query) == lm_reference.count_occurrences(normalised, target)
    assert [document.text for document in lm.documents()] == documents


def test_lowercase_query_differs_from_lowercase_variant():
    augmented = Infinigram.build(["the cat", Lowercase().normalise("the cat")])
    assert Infinigram.build("the cat").count(Lowercase().normalise("THE CAT")) == 1
    assert augmented.count("THE CAT") == 0
    assert Infinigram.build("the cat", normal_form=Lowercase()).count("THE CAT") == 1


def test_longest_suffix_mixed_case_needs_normal_form():
    augmented = Infinigram.build("the cat", augmentation=CaseVariants()).with_variants()
    assert augmented.longest_suffix("tHe cAt").length == 1
    assert Infinigram.build("the cat", normal_form=LOOSE).longest_suffix("tHe cAt").length == 7


@pytest.mark.parametrize("block", [1, 512])
@fast_settings
@given(
    form=st.sampled_from(NORMAL_FORMS[1:]),
    parts=st.tuples(unicode_texts, unicode_texts, unicode_texts),
)
def test_find_with_normal_form_gives_original_offsets(block, form, parts):
    before, inside, after = parts
    target = b"1" + inside + b"2"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(offset_map, "_BLOCK_BYTES", block)
        lm = Infinigram.build([before + target + b"3" + after], normal_form=form)
        (place,) = lm.find(form.normalise(target))
    assert (place.start, place.end) == (len(before), len(before + target))


@pytest.mark.parametrize(
    ("text", "query", "original"),
    [
        ("my ℡ no", "e", "℡"),
        ("Große", "gros", "Groß"),
        ("Cafe\u0301s", "café", "Cafe\u0301"),
        ("a \n b \t c", " b ", " \n b \t "),
        ("Straße  " * 9000 + "ENDE", "sse ende", "ße  ENDE"),
    ],
    ids=range(5),
)
def test_find_partial_character_widens_span(text, query, original):
    lm = Infinigram.build(text, normal_form=LOOSE)
    assert [lm.excerpt(lm.find(query)[0]) for _ in range(2)] == [original] * 2


def test_attribute_with_normal_form_gives_original_spans():
    lm = Infinigram.build({"letter": "Bitte: die  große Straße."}, normal_form=LOOSE)
    (span,) = lm.attribute("X\n\nX_DIE GROSSE\n\nSTRASSE!", min_length=8).spans
    assert span.text == b"DIE GROSSE\n\nSTRASSE"
    assert lm.excerpt(span.sources[0]) == "die  große Straße"


def test_generate_with_normal_form_follows_context_case():
    lm = Infinigram.build(generate_prose(0, 200), normal_form=LOOSE)
    assert lm.generate("my neighb", 3) == "our"
    assert lm.generate("THE OLD DOG SEES   MY NEIGHB", 3) == "OUR"
    upper_case = generate_prose(1, 10).upper()
    assert (
        lm.bits_per_byte(upper_case)
        < Infinigram.build(generate_prose(0, 200)).bits_per_byte(upper_case) / 5
    )


def test_with_variants_lists_distinct_documents():
    lm = Infinigram.build({"pet": "the cat"}, augmentation=CaseVariants() + WhitespaceVariants())
    augmented = lm.with_variants()
    assert list(augmented.documents()) == [("pet", t) for t in (b"the cat", b"THE CAT", b"The Cat")]
    assert augmented.count("catthe") == augmented.count("catTHE") == 0
    assert lm.count("THE") == 0
    assert augmented.count("THE") == 1
    assert len(lm) == 1


def test_predict_with_variants_prefers_originals():
    plain, lm = Infinigram.build("1a 1."), Infinigram.build("1a 1.", augmentation=CaseVariants())
    assert lm.probability("1", ord("a")) == 1 / 2
    np.testing.assert_array_equal(lm.predict("1"), plain.predict("1"))
    assert lm.predict("1A").argmax() == ord(" ") != plain.predict("1A").argmax()


@pytest.mark.parametrize(
    ("augmentation", "query"),
    [
        (WhitespaceVariants(), "were running"),
        (UnicodeVariants(), "ﬁne cafe\u0301"),
        (UnicodeVariants(), "fine café"),
        (UnicodeVariants(), "fine cafe\u0301"),
        (StemVariants(), "dog were\n run to"),
    ],
)
def test_with_variants_each_augmentation_adds_matches(augmentation, query):
    lm = Infinigram.build(
        ["dogs were\n running to a ﬁne café".encode() + b"\xc3"], augmentation=augmentation
    )
    assert lm.count(query) == 0
    assert lm.with_variants().count(query) == 1


@fast_settings
@given(unicode_texts)
def test_augmentation_sum_is_set_union(text):
    a, b, c = CaseVariants(), UnicodeVariants(), StemVariants()
    assert (a + b) + c == a + (b + c) == c + b + a + a
    variants = (a + b + c).variants(text)
    assert sorted(variants) == sorted({*a.variants(text), *b.variants(text), *c.variants(text)})
    assert text not in variants


def test_build_variant_with_same_normal_form_is_skipped():
    lm = Infinigram.build("The cat", normal_form=LOOSE, augmentation=CaseVariants())
    assert len(lm.with_variants()) == 1


def test_stem_projection_matches_stem_variant():
    lm = Infinigram.build("Refunded orders", augmentation=StemVariants())
    assert lm.with_variants().count(Stem().project(b"refunding Order", lm)) == 1


def test_stem_variants_unknown_language_lists_languages():
    with pytest.raises(InfinigramError, match=r"klingon.*german"):
        StemVariants("klingon")
