"""Correlation filters for translation and scale, and peak detection on their response maps."""
