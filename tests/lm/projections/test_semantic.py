from importlib.util import find_spec

import numpy as np
import pytest

from sayso.lm import Infinigram, InfinigramError, LocalEmbeddings, Projected, Semantic
from tests.conftest import require_dependency

AXES = {"cat": 0, "kitten": 0, "dog": 1, "puppy": 1, "eats": 2, "devours": 2}


class FakeEmbeddings:
    """A vector for each known word, scaled by the text's length, and zero for any other."""

    def __init__(self):
        self.embedded_count = 0

    def embed_query(self, text):
        axes = [AXES[word] for word in text.split() if word in AXES]
        return (np.bincount(axes, minlength=3) * len(text) ** 3).tolist()

    def embed_documents(self, texts):
        self.embedded_count += len(texts)
        return list(map(self.embed_query, texts))


@pytest.fixture(scope="module")
def lm():
    return Infinigram.build(
        ["a cat eats fish. a dog eats extraordinarily large bones", "no animals"] * 5
    )


def test_semantic_paraphrase_projects_to_nearest_passage(lm):
    embeddings = FakeEmbeddings()
    model = Projected(lm, Semantic(embeddings))
    assert model.projection("Look. my kitten devours ", lm) == (b"a cat eats ",)
    assert model.generate("my kitten devours ", 1) == "f"
    assert model.generate("my puppy devours ", 1) == "e"
    assert embeddings.embedded_count == 11


def test_semantic_zero_distant_or_known_context_is_unchanged(lm):
    for context in b"nothing known", b"caf\xc3", b"", b"dog eats":
        assert Semantic(FakeEmbeddings(), min_similarity=-1)(context, lm) == (context,)
    assert Semantic(FakeEmbeddings(), min_similarity=0.9)("devours", lm) == (b"devours",)
    assert Semantic(FakeEmbeddings(), min_similarity=-1)("cat", Infinigram.build("b c")) == (
        b"cat",
    )


def test_semantic_over_max_passages_raises_before_embedding(lm):
    embeddings = FakeEmbeddings()
    with pytest.raises(InfinigramError, match="max_passages"):
        Semantic(embeddings, max_passages=5)("kitten", lm)
    assert embeddings.embedded_count == 0


def test_semantic_local_embeddings_match_paraphrase():
    require_dependency("onnxruntime", find_spec("onnxruntime"))

    facts = [
        "The capital of France is Paris.",
        "Refunds are paid within five days.",
        "Our office opens at nine.",
        "The doctor prescribed antibiotics.",
    ]
    model = Projected(Infinigram.build(facts * 3), Semantic(LocalEmbeddings()))
    prompts = ["France has its seat of government in ", "The physician gave a prescription for "]
    assert [model.generate(prompt, 1) for prompt in prompts] == ["P", "a"]
