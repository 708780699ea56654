"""Scoring trackers against ground truth, by the protocols of OTB and VOT."""
