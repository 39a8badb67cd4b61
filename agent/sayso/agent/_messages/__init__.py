"""LangChain messages: their conversion to and from records, and their repair."""
