"""The fitted components of a scorer. Each is stored as arrays, and predicts with numpy alone."""
