"""Text generators: seeded repetitive prose, and hard Unicode cut at arbitrary bytes."""

import random

from hypothesis import strategies as st

from sayso.lm import LOOSE, CaseFold, Lowercase, Unicode, Whitespace

_SENTENCE_SLOTS = [
    ["the cat", "a fox", "the old dog", "my neighbour", "every teacher"],
    ["sees", "follows", "remembers", "saves", "paints"],
    ["the garden", "a small boat", "the morning train", "her letters", "the market"],
    [".", ".", " again.", " in winter.", " at night."],
]


def generate_prose(seed, sentence_count):
    rng = random.Random(seed)
    return " ".join(
        "{} {} {}{}".format(*map(rng.choice, _SENTENCE_SLOTS)) for _ in range(sentence_count)
    )


NORMAL_FORMS = [
    Lowercase(),
    CaseFold(),
    Whitespace(),
    LOOSE,
    *map(Unicode, ["NFC", "NFD", "NFKC", "NFKD"]),
]
_CHARACTERS = [*"aAeE  \n\t\u00a0éÉ\u0301\u0323ßİΣς℡ﬁ¨한中😀", "\u1100\u1161"]
unicode_texts = st.builds(
    lambda characters, front, back: (data := "".join(characters).encode())[
        front : len(data) - back
    ],
    st.lists(st.sampled_from(_CHARACTERS), max_size=10),
    st.integers(0, 1),
    st.integers(0, 2),
)
