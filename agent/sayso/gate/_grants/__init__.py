"""Matches calls against grants, and revokes grants. `_reviews/granting.py` creates them."""
