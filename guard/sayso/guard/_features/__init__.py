"""Feature extraction from a call and the messages before it. It needs no fitted model."""
