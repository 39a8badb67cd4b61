import random

import numpy as np
import pytest
from hypothesis import given, settings

from sayso.lm import (
    LOOSE,
    Adaptive,
    BestOf,
    CaseVariants,
    Choice,
    EditDistance,
    Identity,
    Infinigram,
    InfinigramError,
    InfinigramModel,
    Learned,
    Lowercase,
    Mixture,
    MultiScale,
    Projected,
    Recency,
    Whitespace,
)
from tests.support.lm_reference import fast_settings
from tests.support.lm_text import generate_prose, unicode_texts


@pytest.fixture(scope="module")
def lm():
    return Infinigram.build(generate_prose(0, 200))


@pytest.fixture(scope="module")
def models(lm):
    components = [lm, Projected(lm, Lowercase()), Projected(lm, EditDistance(1, 8))]
    loose = Infinigram.build(generate_prose(0, 50), normal_form=LOOSE)
    return [
        Projected(lm, Identity() | Whitespace() >> Recency(4)),
        Projected(lm, Choice([Identity(), Recency(1)])),
        Mixture([*components, loose], [3, 1, 1, 2]),
        BestOf(components),
        MultiScale(lm, [(2, Identity()), (16, LOOSE)]),
        Adaptive(lm, lambda context: Lowercase() if context.isupper() else Identity()),
        Learned.fit(components, generate_prose(1, 3)),
        loose.with_cache(),
        Infinigram.build(generate_prose(0, 50), augmentation=CaseVariants()),
    ]


@settings(fast_settings, max_examples=25)
@given(unicode_texts)
def test_logprobs_every_model_agrees_with_predict(models, tail):
    text = b"THE c" + tail
    for model in models:
        predictions = model.predict_batch(text[:i] for i in range(2, len(text)))
        np.testing.assert_allclose(predictions.sum(axis=1), 1)
        assert (predictions > 0).all()
        chosen = predictions[range(len(text) - 2), list(text[2:])]
        np.testing.assert_allclose(model.logprobs(text[2:], text[:2]), np.log(chosen))


def test_generate_every_model_continues_corpus(models):
    for model in models:
        assert model.generate("every teach", 2) == "er"
        assert model.match_length("every teach") > 0
        assert model.logprobs("").shape == (0,)


def test_projected_union_mixes_distinct_contexts_equally(lm):
    model = Projected(lm, Identity() | Lowercase() | Whitespace())
    np.testing.assert_allclose(model.predict("The"), (lm.predict("The") + lm.predict("the")) / 2)


def test_best_of_maxima_are_renormalised():
    lm = Infinigram.build(["Ax ay"] * 200)
    components = [lm, Projected(lm, Lowercase())]
    assert np.max([component.predict("A") for component in components], axis=0).sum() > 1.9
    assert BestOf(components).predict("A")[list(b"xy")] == pytest.approx([0.5, 0.5], abs=0.02)


def test_multi_scale_mixes_truncated_contexts(lm):
    scaled = MultiScale(lm, [(1, Identity()), (5, Lowercase())], [1, 3])
    expected = 0.25 * lm.predict("C") + 0.75 * lm.predict("the c")
    np.testing.assert_allclose(scaled.predict("SEE THE C"), expected)


def test_adaptive_uses_selected_projection(lm):
    adaptive = Adaptive(lm, lambda context: Lowercase() if context.isupper() else Recency(1))
    np.testing.assert_allclose(adaptive.predict("THE C"), lm.predict("the c"))
    np.testing.assert_allclose(adaptive.predict("The c"), lm.predict("c"))


def test_infinigram_model_applies_projection_or_augmentation():
    corpus = "the cat sat on the mat"
    chain = Whitespace() >> Lowercase() >> Recency(10)
    assert InfinigramModel(corpus, projection=chain).generate("THE   CAT S", 2) == "at"
    assert InfinigramModel(corpus, augmentation=CaseVariants()).generate("THE CAT S", 2) == "AT"
    assert InfinigramModel(corpus, projection=EditDistance()).generate("sat on thw ", 3) == "mat"


def test_learned_fit_noisy_text_beats_components(lm):
    def generate_noisy_prose(seed):
        rng = random.Random(seed)
        return " ".join(
            w.upper() if rng.random() < 0.2 else w for w in generate_prose(seed, 25).split()
        )

    components = [lm, Projected(lm, Lowercase()), Infinigram.build(generate_prose(3, 200).upper())]
    learned, test = Learned.fit(components, generate_noisy_prose(1)), generate_noisy_prose(2)
    baselines = [model.bits_per_byte(test) for model in [*components, Mixture(components)]]
    assert learned.bits_per_byte(test) < min(baselines)
    assert learned.weights("the cat SEE")[2] > learned.weights("the cat see")[2]
    assert Learned(components, learned.gate.tolist()).bits_per_byte(test) == learned.bits_per_byte(
        test
    )


@pytest.mark.parametrize(
    "factory",
    [
        lambda lm: Mixture([]),
        lambda lm: Mixture([lm], [-1]),
        lambda lm: BestOf([]),
        lambda lm: Learned.fit([lm], ""),
        lambda lm: Learned([lm], np.zeros((2, 2))),
    ],
)
def test_composite_model_invalid_arguments_raise(lm, factory):
    with pytest.raises(InfinigramError):
        factory(lm)
