"""A local CPU sentence-embedding model, from the `embeddings` extra."""

from pathlib import Path

import numpy as np

from sayso.lm.errors import InfinigramError

_MODEL_FILES = "tokenizer.json", "onnx/model.onnx"
_MAX_TOKENS = 256


class LocalEmbeddings:
    """Mean-pooled embeddings from an ONNX model.

    Args:
        model: A Hugging Face model name, or a directory with tokenizer.json and onnx/model.onnx.

    Raises:
        InfinigramError: The extra is not installed, or the model cannot be loaded.
    """

    def __init__(self, model: str = "Xenova/all-MiniLM-L6-v2") -> None:
        try:
            from huggingface_hub import hf_hub_download
            from onnxruntime import InferenceSession
            from tokenizers import Padding, Tokenizer, Truncation
        except ImportError as error:
            raise InfinigramError(
                f"local embeddings need {error.name}: install sayso's `embeddings` extra"
            ) from None
        try:
            is_local = Path(model).is_dir()
            paths = [
                Path(model, name) if is_local else hf_hub_download(model, name)
                for name in _MODEL_FILES
            ]
            tokenizer = Tokenizer.from_file(str(paths[0]))
            self._session = InferenceSession(str(paths[1]))
        except Exception as error:  # these libraries' errors share no narrower base
            raise InfinigramError(
                f"cannot load {' and '.join(_MODEL_FILES)} of {model} ({error}): "
                "check the name and the network, or pass a directory that contains them"
            ) from error
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """Embed several texts.

        Args:
            texts: The texts. Each is truncated to 256 tokens.

        Returns:
            One vector for each text.
        """
        if not texts:
            return []
        encoded = self._tokenizer.encode_batch(texts)
        ids = np.array([text.ids for text in encoded], np.int64)
        mask = np.array([text.attention_mask for text in encoded], np.int64)
        tensors = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        inputs = {
            model_input.name: tensors[model_input.name]
            for model_input in self._session.get_inputs()
        }
        token_vectors = self._session.run(None, inputs)[0]
        return list(
            ((token_vectors * mask[:, :, None]).sum(axis=1) / mask.sum(axis=1)[:, None]).tolist()
        )

    def embed_query(self, text: str) -> list[float]:
        """Embed one text.

        Args:
            text: The text.

        Returns:
            Its vector.
        """
        return self.embed_documents([text])[0]
