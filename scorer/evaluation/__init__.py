"""Metrics, reports and explanations of a model."""
