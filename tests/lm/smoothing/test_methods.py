import math
import random

import numpy as np
import pytest
from hypothesis import given

from sayso.lm import (
    AddK,
    Infinigram,
    InfinigramError,
    KneserNey,
    WittenBell,
    bits_per_byte,
    cross_entropy,
    entropy,
    kl_divergence,
    perplexity,
)
from tests.support import lm_reference
from tests.support.lm_reference import ALL_BYTES, build_sharded, corpora, fast_settings, texts
from tests.support.lm_text import generate_prose

METHODS = [AddK(), WittenBell(), KneserNey()]


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("method", METHODS, ids=repr)
@fast_settings
@given(documents=corpora, text=texts)
def test_logprobs_every_method_agrees_with_predict(method, cache, documents, text):
    lm = Infinigram.build(documents).with_smoothing(method).with_cache(cache)
    predictions = lm.predict_batch(text[:i] for i in range(len(text)))
    np.testing.assert_allclose(predictions.sum(axis=1), 1)
    assert (predictions > 0).all()
    expected = np.log(predictions[range(len(text)), list(text)])
    np.testing.assert_allclose(lm.logprobs(text), expected)
    np.testing.assert_allclose(lm.logprobs(text[3:], context=text[:3]), expected[3:])


def compute_reference_kneser_ney(documents, context, discounts, strength):
    """From the definition, one suffix at a time, shortest first."""
    longest = lm_reference.find_continued_suffix(documents, context)
    probabilities = np.full(256, 1 / 256)
    for length in range(len(longest) + 1):
        suffix = longest[len(longest) - length :]
        occurrences = [
            (d, offset) for d in documents for offset in lm_reference.find_offsets(d, suffix)
        ]
        counts = lm_reference.count_next_bytes(documents, suffix)
        if suffix != longest:
            if len(occurrences) == lm_reference.count_occurrences(
                documents, longest[-length - 1 :]
            ):
                continue
            pairs = {(d[:offset][-1:], d[offset + length :][:1]) for d, offset in occurrences}
            counts = np.bincount([after[0] for _, after in pairs if after], minlength=256)
        discount = np.array([0, *discounts])[np.minimum(counts, 3)]
        numerators = counts - discount + (strength + discount.sum()) * probabilities
        probabilities = numerators / (counts.sum() + strength)
    return probabilities


FLAT_KNESER_NEY = KneserNey([[0.7, 1.1, 1.6, 0.3]] * len(KneserNey().table))


@fast_settings
@given(corpora, texts)
def test_kneser_ney_any_sharding_equals_reference(documents, context):
    expected = compute_reference_kneser_ney(documents, context, [0.7, 1.1, 1.6], 0.3)
    for lm in Infinigram.build(documents), build_sharded(documents):
        np.testing.assert_allclose(
            lm.with_smoothing(FLAT_KNESER_NEY).predict(context), expected, atol=1e-9
        )


@pytest.mark.parametrize("extra", [[], [ALL_BYTES * 20]])
def test_kneser_ney_memoised_ranges_equal_reference(extra):
    documents = [generate_prose(seed, 150).encode() for seed in range(4)] + extra
    for lm in Infinigram.build(documents), build_sharded(documents):
        for context in [b"the ", b"a fox s", b"\0\1", b"the "]:
            expected = compute_reference_kneser_ney(documents, context, [0.7, 1.1, 1.6], 0.3)
            np.testing.assert_allclose(
                lm.with_smoothing(FLAT_KNESER_NEY).predict(context), expected, atol=1e-9
            )


def test_add_k_adds_k_to_every_count():
    lm = Infinigram.build(["ab", "ab", "ac"]).with_smoothing(AddK(0.5))
    assert lm.predict("a")[ord("z")] == pytest.approx(0.5 / (3 + 0.5 * 256))
    assert lm.predict("a")[ord("b")] == pytest.approx(2.5 / (3 + 0.5 * 256))


def test_witten_bell_escapes_once_per_distinct_byte():
    lm = Infinigram.build(["ab", "ab", "ac"]).with_smoothing(WittenBell(1))
    unigram = (2 + 3 / 256) / (6 + 3)
    assert lm.predict("a")[ord("b")] == pytest.approx((2 + 2 * unigram) / (3 + 2))


def test_logprobs_unseen_byte_after_long_chain_is_finite():
    lm = Infinigram.build(["a" * 5000])
    assert np.isfinite(lm.logprobs("a" * 9000 + "b")).all()
    assert lm.predict("a" * 300).sum() == pytest.approx(1)


@pytest.mark.parametrize("method", [AddK(5), WittenBell(500), FLAT_KNESER_NEY], ids=repr)
def test_tuned_lowers_bits_per_byte_on_test_text(method):
    lm = Infinigram.build(generate_prose(0, 300)).with_smoothing(method)
    tuned, test = lm.tuned(generate_prose(1, 100)), generate_prose(2, 100)
    assert tuned.bits_per_byte(test) < lm.bits_per_byte(test) - 0.01
    assert tuned.with_cache().bits_per_byte(test) < lm.with_cache().bits_per_byte(test)


def test_with_cache_learns_word_only_after_first_occurrence():
    lm = Infinigram.build(generate_prose(0, 300))
    word = bytes(random.Random(0).choices(range(65, 91), k=30))
    plain, cached = lm.logprobs(word * 3), lm.with_cache().logprobs(word * 3)
    assert cached[:30].sum() < 0.8 * plain[:30].sum()
    assert cached[60:].sum() > 0.2 * plain[60:].sum()


@pytest.mark.parametrize(
    "factory",
    [
        lambda: AddK(0),
        lambda: WittenBell(math.nan),
        lambda: KneserNey([[2, 1, 1, 1]] * len(FLAT_KNESER_NEY.table)),
        lambda: Infinigram.build("a").tuned([]),
        lambda: entropy([0.5, 0.6]),
        lambda: cross_entropy([1], [0.5, 0.5]),
        lambda: bits_per_byte([]),
    ],
)
def test_smoothing_or_measure_invalid_arguments_raise(factory):
    with pytest.raises(InfinigramError):
        factory()


def test_entropy_four_equal_outcomes_is_two_bits():
    assert entropy([0.25] * 4) == pytest.approx(math.log(4))
    assert entropy([0.25] * 4, base=2) == pytest.approx(2)
    assert perplexity(np.log([0.25] * 9)) == pytest.approx(4)
    assert entropy([1, 0, 0]) == 0


def test_perplexity_uniform_model_equals_alphabet_size():
    assert cross_entropy(np.eye(65)[3], np.full(65, 1 / 65)) == pytest.approx(4.17, abs=0.005)
    assert perplexity(np.log(np.full(10, 1 / 65))) == pytest.approx(65)
    assert Infinigram.build([]).perplexity("anything") == pytest.approx(256)


def test_kl_divergence_zero_probability_is_infinite():
    assert perplexity([-1, -math.inf]) == kl_divergence([0.5, 0.5], [1, 0]) == math.inf
    assert kl_divergence([1, 0], [0.5, 0.5], base=2) == pytest.approx(1)


def test_cross_entropy_equals_entropy_plus_kl_divergence():
    p, q = np.random.default_rng(0).dirichlet(np.ones(6), 2)
    assert kl_divergence(p, q) == pytest.approx((p * np.log(p / q)).sum())
    assert cross_entropy(p, q) == pytest.approx(entropy(p) + kl_divergence(p, q))
    assert kl_divergence(p, q) != pytest.approx(kl_divergence(q, p))
    assert kl_divergence(p, p) == 0
    assert entropy(p) < entropy(np.full(6, 1 / 6))
