"""Detection of secret arguments, and their replacement with placeholders."""
