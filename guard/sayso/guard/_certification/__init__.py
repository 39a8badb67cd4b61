"""Statistical tests of the wrong-act rate: holdout, sequential and drift."""
