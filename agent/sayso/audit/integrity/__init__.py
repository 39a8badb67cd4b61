"""Verification and sealing of the hash chains, and of the tables derived from them."""
