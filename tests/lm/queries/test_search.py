import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.lm import LOOSE, Infinigram
from sayso.lm._index import index
from tests.support import lm_reference
from tests.support.lm_reference import build_sharded, corpora, fast_settings, texts

phrases = texts.filter(bool).map(lambda text: text[:3])
PETS = {"cats": "cat cat cat", "both": "a cat and a dog", "dogs": "dog", "fish": "one red fish"}


@fast_settings
@given(corpora, st.lists(st.lists(phrases, min_size=1, max_size=2), min_size=1, max_size=2))
def test_search_clauses_match_reference(documents, clauses):
    hits = build_sharded(documents).search(*clauses)
    expected = [
        number
        for number, text in enumerate(documents)
        if all(any(phrase in text for phrase in clause) for clause in clauses)
    ]
    assert sorted(hit.document for hit in hits) == expected
    assert hits == Infinigram.build(documents).search(*clauses)
    for hit in hits:
        assert any(documents[hit.document][hit.start : hit.end] in clause for clause in clauses)


@pytest.mark.parametrize("rows_per_chunk", [2, 1000])
@fast_settings
@given(documents=corpora, phrase=phrases)
def test_document_counts_any_chunk_size_equal_reference(rows_per_chunk, documents, phrase):
    expected = [
        (n, offset)
        for n, text in enumerate(documents)
        if (offset := lm_reference.find_offsets(text, phrase))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "_ROWS_PER_CHUNK", rows_per_chunk)
        lm = build_sharded(documents)
        actual = list(zip(*lm.document_counts(phrase), strict=True))
        assert actual == [(number, len(offset)) for number, offset in expected]
        assert [(p.document, p.start) for p in lm.find(phrase)] == [(n, a[0]) for n, a in expected]


def test_search_ranks_by_term_and_document_frequency():
    lm = Infinigram.build(PETS)
    assert [hit.source for hit in lm.search("cat")] == ["cats", "both"]
    assert lm.search(["dog", "red"])[0].source == "fish"


def test_search_batch_accepts_clause_lists_or_phrases():
    lm = Infinigram.build(PETS)
    assert [[h.source for h in hits] for hits in lm.search_batch([["cat", "dog"], "bird"])] == [
        ["both"],
        [],
    ]


def test_search_about_ranks_without_filtering():
    lm = Infinigram.build(PETS)
    assert lm.search(about="which fish is red?")[0].source == "fish"
    assert [hit.source for hit in lm.search("cat", about="my dog")] == ["both", "cats"]
    assert lm.search(about="") == []


def test_search_about_matches_typos_and_inflections():
    lm = Infinigram.build(["we refund orders", "shipping takes days", "退款需要五天", "配送免费"])
    for question, number in ("refunded", 0), ("shiping", 1), ("我想申请退款", 2):
        assert lm.search(about=question)[0].document == number


def test_search_about_stop_term_is_used_only_alone():
    lm = Infinigram.build(["the " * 60_000, "a fox"])
    assert [hit.document for hit in lm.search(about="the fox")] == [1]
    assert [hit.document for hit in lm.search(about="the")] == [0]


def test_search_snippet_covers_adjacent_phrases():
    text = "refund\n" + "é" * 400 + "\nthe Refund   Limit is 50\n" + "€" * 400 + " limit"
    lm = Infinigram.build({"policy": text}, normal_form=LOOSE)
    (hit,) = lm.search("refund", "LIMIT")
    assert "the Refund   Limit is 50" in hit.snippet
    assert hit.snippet in text
    assert lm.line(hit) == 3


@fast_settings
@given(corpora, texts, st.integers(1, 4))
def test_attribute_batch_gives_maximal_spans(documents, text, min_length):
    def is_in_corpus(start, end):
        return start >= 0 and end <= len(text) and any(text[start:end] in d for d in documents)

    expected = [
        (start, end)
        for end in range(len(text) + 1)
        for start in range(end - min_length + 1)
        if is_in_corpus(start, end)
        and not is_in_corpus(start - 1, end)
        and not is_in_corpus(start, end + 1)
    ]
    (attribution,) = build_sharded(documents).attribute_batch([text], min_length)
    assert [(span.start, span.end) for span in attribution.spans] == expected
    covered = {i for start, end in expected for i in range(start, end)}
    assert attribution.coverage == len(covered) / max(len(text), 1)
    for span in attribution.spans:
        assert span.count == lm_reference.count_occurrences(documents, span.text)
        assert {documents[p.document][p.start : p.end] for p in span.sources} == {span.text}
