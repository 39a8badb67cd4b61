"""The agent's graph, its checkpointer, and the runner of any guarded graph."""
