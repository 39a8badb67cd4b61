"""The infinigram as a LangChain retriever."""

from typing import Self

from langchain_core.callbacks import CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import Field

from sayso.agent.retrieval._source import CorpusSource, open_corpus, translate_lm_errors
from sayso.lm import Infinigram


class InfinigramRetriever(BaseRetriever):
    """Retrieves the best passage from each of the top-ranked documents.

    Attributes:
        index: The index to search.
        k: The maximum number of documents.
        margin: The number of bytes to include on each side of the match.
    """

    index: Infinigram
    k: int = Field(default=4, ge=1)
    margin: int = Field(default=1000, ge=0)

    @classmethod
    def from_source(cls, source: CorpusSource, k: int = 4) -> Self:
        """Create a retriever that ignores case, spacing and Unicode form.

        Args:
            source: Any source that `corpus_tools` accepts.
            k: The maximum number of documents.

        Returns:
            The retriever.

        Raises:
            InputError: `source` cannot be read, or is too large to reindex.
        """
        return cls(index=open_corpus(source), k=k)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, k: int | None = None
    ) -> list[Document]:
        with translate_lm_errors():
            hits = self.index.search(about=query, limit=self.k if k is None else k)
        return [
            Document(
                self.index.excerpt(hit, self.margin, self.margin),
                id=str(hit.document),
                metadata={"source": hit.source, "line": self.index.line(hit), "score": hit.score},
            )
            for hit in hits
        ]
