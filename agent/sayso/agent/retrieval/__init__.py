"""The infinigram as LangChain tools and as a LangChain retriever."""
