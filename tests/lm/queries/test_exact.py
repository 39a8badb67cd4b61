import copy
import random
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.lm import Infinigram, InfinigramError, _layout
from tests.support import lm_reference
from tests.support.lm_reference import ALL_BYTES, build_sharded, corpora, fast_settings, texts


def build_and_reopen(documents):
    with tempfile.TemporaryDirectory() as directory:
        build_sharded(documents, folder=directory)
        return Infinigram.open(directory)


def build_incrementally(documents):
    lm = Infinigram.build([])
    for document in documents:
        lm = lm.add([document])
    return lm


def build_and_deserialize(documents):
    return Infinigram.from_bytes(build_sharded(documents).to_bytes())


def assert_exact(lm, documents, query):
    assert lm.count(query) == lm_reference.count_occurrences(documents, query)
    suffix = lm_reference.find_longest_suffix(documents, query)
    assert lm.longest_suffix(query) == (
        len(suffix),
        lm_reference.count_occurrences(documents, suffix),
    )
    context = lm_reference.find_continued_suffix(documents, query)
    assert (
        lm.next_counts(query).tolist() == lm_reference.count_next_bytes(documents, context).tolist()
    )
    assert lm.match_length(query) == len(context)


def assert_exact_scores(lm, documents, text, positions):
    scores = lm.scores(text)
    for i in positions:
        context = lm_reference.find_continued_suffix(documents, text[:i])
        counts = lm_reference.count_next_bytes(documents, context)
        match = lm_reference.find_longest_suffix(documents, text[: i + 1])
        assert scores.context[i] == len(context)
        assert scores.total[i] == counts.sum()
        assert scores.count[i] == counts[text[i]]
        assert scores.match[i] == len(match)


@pytest.mark.parametrize(
    "factory",
    [Infinigram.build, build_sharded, build_and_reopen, build_incrementally, build_and_deserialize],
)
@fast_settings
@given(corpora, texts)
def test_queries_random_corpus_equal_reference(factory, documents, text):
    lm = factory(documents)
    assert [document.text for document in lm.documents()] == documents
    for end in range(len(text) + 1):
        assert_exact(lm, documents, text[:end])
    assert_exact_scores(lm, documents, text, range(len(text)))


@fast_settings
@given(corpora, texts)
def test_queries_separator_in_documents_equal_reference(documents, text):
    documents = [*documents, ALL_BYTES, bytes(range(1, 255)).replace(b"a", b"") * 70]
    lm = Infinigram.build(documents)
    for end in range(len(text) + 1):
        assert_exact(lm, documents, text[:end])
    assert_exact_scores(lm, documents, text, range(len(text)))


@fast_settings
@given(corpora, texts, st.integers(1, 5))
def test_queries_fixed_n_use_last_n_minus_one_bytes(documents, text, n):
    lm = build_sharded(documents)
    scores = lm.scores(text, n)
    for i in range(len(text)):
        counts = lm_reference.count_next_bytes(documents, text[i - n + 1 : i]) * (i >= n - 1)
        assert lm.next_counts(text[:i], n).tolist() == counts.tolist()
        assert (scores.total[i], scores.count[i]) == (counts.sum(), counts[text[i]])
        np.testing.assert_equal(lm.probability(text[:i], text[i], n), scores.probability[i])


@fast_settings
@given(corpora, st.lists(texts, max_size=40))
def test_batch_queries_equal_single_queries(documents, queries):
    lm = build_sharded(documents)
    assert lm.count_batch(iter(queries)).tolist() == [lm.count(q) for q in queries]
    assert lm.next_counts_batch(queries).tolist() == [lm.next_counts(q).tolist() for q in queries]
    assert lm.longest_suffix_batch(queries) == [lm.longest_suffix(q) for q in queries]


@pytest.mark.parametrize("n", [None, 2])
def test_scores_batch_equals_single_queries(n):
    lm, queries = Infinigram.build(["the cat sat", "the dog"]), ["the cog", "", "at"]
    actual = [vars(scores) for scores in lm.scores_batch(iter(queries), n)]
    np.testing.assert_equal(actual, [vars(lm.scores(query, n)) for query in queries])


def test_probability_batch_gives_ratio_for_each_context():
    lm = Infinigram.build(["ab", "ab", "ac"])
    probabilities = lm.probability_batch(["a", "a", "z"], b"bcb", n=2)
    np.testing.assert_allclose(probabilities, [2 / 3, 1 / 3, np.nan])


@pytest.mark.parametrize("alphabet", [b"ab", b"\0\xff", b"the quick fox", bytes(range(256))])
def test_queries_corpus_over_block_sizes_equal_reference(alphabet):
    rng = random.Random(0)
    documents = [bytes(rng.choices(alphabet, k=rng.randrange(4000))) for _ in range(160)]
    lm = Infinigram.build(documents)
    assert lm.size > 64**3 > _layout.COARSE_ROWS
    queries = []
    for _ in range(25):
        document, start = rng.choice(documents), rng.randrange(2000)
        queries.append(document[start : start + rng.choice([1, 2, 3, 5, 9, 20, 300])])
        queries.append(bytes(rng.choices(alphabet, k=12)) + queries[-1][-7:])
    for query in queries[:14]:
        assert_exact(lm, documents, query)
    assert lm.count_batch(queries).tolist() == [lm.count(query) for query in queries]
    assert_exact_scores(lm, documents, b"".join(queries), range(40, 200, 32))
    single_bytes = [bytes([byte]) for byte in range(256)]
    joined = b"".join(documents)
    assert lm.count_batch(single_bytes).tolist() == [joined.count(byte) for byte in single_bytes]
    assert lm.scores(bytes(range(256)), 1).count.tolist() == lm.next_counts(b"").tolist()


@pytest.mark.parametrize("seed", range(4))
def test_queries_match_over_max_lcp_equal_reference(seed):
    rng = random.Random(seed)
    unit = bytes(rng.choices(b"a\0", k=rng.choice([1, 2, 7, 280])))
    line = (unit * 900)[:900]
    documents = [line[rng.randrange(300) : rng.randrange(500, 900)] for _ in range(5)]
    documents += [b"x" + line[:400] + b"y", line[100:400] + b"z"]
    if seed % 2:
        documents.append(bytes(range(1, 256)) * 8)
    text = line + b"y" + line[:400] + b"z" + line
    for lm in Infinigram.build(documents), build_sharded(documents):
        for end in 254, 255, 256, 257, 400, 700, 901, 1301:
            assert_exact(lm, documents, text[:end])
        assert_exact_scores(lm, documents, text, [*range(250, len(text), 53), 900, 1301, 1302])


def test_count_across_document_boundary_is_zero():
    lm = Infinigram.build(["the cat", "the dog"])
    assert lm.count("catthe") == 0
    assert lm.count_batch([b"cat" + bytes([byte]) + b"the" for byte in range(256)]).sum() == 0


def test_next_counts_without_next_byte_backs_off():
    lm = Infinigram.build("bcx abc")
    assert lm.longest_suffix("abc") == (3, 1)
    assert lm.next_counts("abc").nonzero()[0].tolist() == [ord("x")]


def test_probability_equals_ratio_of_counts():
    lm = Infinigram.build("the cat sat the dog sat the cat ran")
    assert lm.count("the cat") / lm.count("the ") == lm.probability("the ", ord("c")) == 2 / 3


def test_deepcopy_outlives_original():
    lm = Infinigram.build(["abc" * 100_000])
    lm.predict("ab")
    duplicate = copy.deepcopy(lm)
    del lm
    assert duplicate.count("cab") == 99_999


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda lm: lm.count(7), "str or bytes, not int"),
        (lambda lm: lm.count_batch("abc"), "list of texts"),
        (lambda lm: lm.count_batch([b"a", None]), "not NoneType"),
        (lambda lm: lm.next_counts("a", n=0), "n must be at least 1"),
        (lambda lm: lm.probability("a", 256), "0 to 255"),
        (lambda lm: lm.document(1), "no document 1"),
        (lambda lm: lm.search(""), "empty phrase"),
        (lambda lm: lm.nearest("a", 9), "0 to 4"),
        (lambda lm: lm.add(bytes(50_000)).attribute(bytes(99_000)), "in pieces"),
        (lambda lm: lm.add([3]), "not int"),
        (lambda lm: lm.add({"big.txt": "x" * 999}, memory=1000), "big.txt needs"),
    ],
)
def test_query_invalid_argument_error_names_cause(operation, message):
    with pytest.raises(InfinigramError, match=message):
        operation(Infinigram.build("abc"))
