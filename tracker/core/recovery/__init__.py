"""Detecting that the target is hidden, and finding it again."""
