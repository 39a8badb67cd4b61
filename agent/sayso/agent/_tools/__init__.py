"""LangChain tools: their schemas, and the set that is available at run time."""
