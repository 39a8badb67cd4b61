"""The interface shared by all language models."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from sayso.lm._arguments import to_bytes
from sayso.lm.models import _sampling, information
from sayso.lm.types import Floats, Text

CONTEXT_WINDOW = 1024  # bytes of context that byte-by-byte scoring passes to `predict`


class Model(ABC):
    """A distribution over the next byte.

    A subclass implements `predict` and `match_length`. Unless it also overrides `logprobs`, both
    must depend only on the last 1,024 bytes of the context.
    """

    @abstractmethod
    def predict(self, context: Text) -> Floats:
        """Predict the next byte.

        Args:
            context: The preceding text.

        Returns:
            256 positive probabilities that sum to 1.
        """

    @abstractmethod
    def match_length(self, context: Text) -> int:
        """Measure how much of a context the model matches.

        Args:
            context: The preceding text.

        Returns:
            The number of context bytes that the prediction uses.
        """

    def predict_batch(self, contexts: Iterable[Text]) -> Floats:
        """Run `predict` on each context.

        Args:
            contexts: The contexts.

        Returns:
            An array with one row of 256 probabilities for each context.
        """
        return np.array([self.predict(context) for context in contexts]).reshape(-1, 256)

    def logprobs(self, text: Text, context: Text = b"") -> Floats:
        """Score each byte of a text.

        Args:
            text: The text to score.
            context: The preceding text.

        Returns:
            The natural-log probability of each byte.
        """
        start, data = len(to_bytes(context)), to_bytes(context) + to_bytes(text)
        offsets = range(start, len(data))
        return np.log(
            [self.predict(data[max(i - CONTEXT_WINDOW, 0) : i])[data[i]] for i in offsets]
        )

    def logprobs_batch(self, texts: Iterable[Text]) -> list[Floats]:
        """Run `logprobs` on each text, with an empty context.

        Args:
            texts: The texts.

        Returns:
            One array for each text.
        """
        return [self.logprobs(text) for text in texts]

    def bits_per_byte(self, text: Text, context: Text = b"") -> float:
        """Compute a text's cross-entropy.

        Args:
            text: The text to score.
            context: The preceding text.

        Returns:
            The mean of −log₂ P over its bytes.

        Raises:
            InfinigramError: `text` is empty.
        """
        return information.bits_per_byte(self.logprobs(text, context))

    def perplexity(self, text: Text, context: Text = b"") -> float:
        """Compute a text's perplexity.

        Args:
            text: The text to score.
            context: The preceding text.

        Returns:
            2 to the power of `bits_per_byte`.

        Raises:
            InfinigramError: `text` is empty.
        """
        return information.perplexity(self.logprobs(text, context))

    def generate(
        self,
        prompt: Text = b"",
        max_bytes: int = 200,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int | None = None,
        stop: str | None = None,
    ) -> str:
        """Generate a continuation as valid UTF-8.

        Args:
            prompt: The text to continue.
            max_bytes: The maximum number of bytes to generate.
            temperature: The sampling temperature. 0 is greedy.
            top_k: If set, sample from only this many of the likeliest bytes.
            seed: The random seed.
            stop: A string that ends generation and is not returned.

        Returns:
            The continuation. If `prompt` ends inside a character, it starts with that whole
            character.

        Raises:
            InfinigramError: `max_bytes` or `temperature` is negative, or `top_k` is less than 1.
        """
        return _sampling.generate_text(
            self.predict, to_bytes(prompt), max_bytes, temperature, top_k, seed, stop
        )

    def generate_batch(
        self,
        prompts: Iterable[Text],
        max_bytes: int = 200,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int | None = None,
        stop: str | None = None,
    ) -> list[str]:
        """Run `generate` on each prompt.

        Args:
            prompts: The texts to continue.
            max_bytes: The maximum number of bytes to generate.
            temperature: The sampling temperature. 0 is greedy.
            top_k: If set, sample from only this many of the likeliest bytes.
            seed: The seed for the first prompt. It increases by 1 for each later prompt.
            stop: A string that ends generation and is not returned.

        Returns:
            One continuation for each prompt.
        """
        return [
            _sampling.generate_text(
                self.predict,
                to_bytes(prompt),
                max_bytes,
                temperature,
                top_k,
                None if seed is None else seed + index,
                stop,
            )
            for index, prompt in enumerate(prompts)
        ]
