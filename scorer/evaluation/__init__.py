"""Labelled rows, metrics and reports."""
