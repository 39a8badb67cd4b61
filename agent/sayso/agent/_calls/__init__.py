"""Takes LangChain tool calls through the gate: reviews as interrupts, and tool execution."""
