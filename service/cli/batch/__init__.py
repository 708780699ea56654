"""Tracking every video of a CSV manifest on a running service."""
