"""Terminal rendering, user input and the interactive sessions."""
