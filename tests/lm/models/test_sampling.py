import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.lm import Infinigram, InfinigramError
from sayso.lm.models._sampling import sample_index
from tests.support.lm_reference import fast_settings
from tests.support.lm_text import generate_prose


def test_generate_greedy_continues_corpus_until_stop():
    lm = Infinigram.build(["Grüße aus Köln, bis bald. Ende", "Viele Grüße"])
    assert lm.generate("Grüße aus", stop=".") == " Köln, bis bald"


def test_generate_prompt_cut_inside_character_completes_it():
    assert Infinigram.build(["un café noir"] * 3).generate(b"un caf\xc3", 6) == "é noir"


@fast_settings
@given(st.integers(0, 12), st.integers(0, 999), st.sampled_from([0, 1, 50]))
def test_generate_invalid_corpus_gives_valid_utf8(size, seed, temperature):
    invalid_utf8 = (
        b"\xed\xa0\x80\xf4\x90\x80\x80\xe0\x80\x80\xc0\xaf\xf0\x80\xff" * 9 + "😀é€".encode()
    )
    output = Infinigram.build(invalid_utf8).generate(b"", size, temperature=temperature, seed=seed)
    assert len(output.encode()) == size


def test_generate_batch_with_seed_equals_single_calls():
    lm = Infinigram.build(generate_prose(0, 100))
    samples = lm.generate_batch(["the "] * 2, 60, temperature=1, seed=5)
    assert samples == [lm.generate("the ", 60, temperature=1, seed=seed) for seed in (5, 6)]
    assert samples[0] != samples[1]
    assert lm.generate("the ", 60, temperature=9, top_k=1) == lm.generate("the ", 60)


@pytest.mark.parametrize(
    ("logits", "temperature", "top_k", "expected"),
    [
        ([2, 1, 0], 1, None, [0.665, 0.245, 0.090]),
        ([2, 0], 2, None, [0.73, 0.27]),
        ([2, -1, 0], 1, 2, [0.88, 0, 0.12]),
        ([2, 1, 0], 1e-9, None, [1, 0, 0]),
    ],
)
def test_sample_index_follows_tempered_softmax(logits, temperature, top_k, expected):
    rng = np.random.default_rng(0)
    draws = [sample_index(np.exp(logits), temperature, top_k, rng) for _ in range(3000)]
    assert np.bincount(draws, minlength=len(logits)) / 3000 == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("options", [{"temperature": -1}, {"top_k": 0}, {"max_bytes": -1}])
def test_generate_invalid_option_error_names_it(options):
    with pytest.raises(InfinigramError, match=next(iter(options))):
        Infinigram.build("a").generate("a", **options)
