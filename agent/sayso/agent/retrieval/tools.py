"""The infinigram as LangChain tools."""

from langchain_core.tools import BaseTool, StructuredTool

from sayso.agent.retrieval._source import CorpusSource, open_corpus
from sayso.agent.retrieval._toolkit import CorpusToolkit
from sayso.lm import Projection


def corpus_tools(
    source: CorpusSource, *, exact: bool = False, projection: Projection | None = None
) -> list[BaseTool]:
    """Create read-only tools over a corpus.

    Args:
        source: An index, a saved index's directory, a path of files, or a mapping of name to text.
        exact: Whether to match case, spacing and Unicode form exactly.
        projection: Applied to a phrase that is in neither the documents nor their variants.

    Returns:
        `search_documents`, `count_phrase`, `complete_phrase` and `check_quotation`.

    Raises:
        InputError: `source` cannot be read, or is too large to reindex.
    """
    toolkit = CorpusToolkit(open_corpus(source, exact=exact), projection)
    methods = (
        toolkit.search_documents,
        toolkit.count_phrase,
        toolkit.complete_phrase,
        toolkit.check_quotation,
    )
    return [StructuredTool.from_function(method, parse_docstring=True) for method in methods]
