"""Refitting the tracker's two logistic regressions, the match score and the confidence."""
