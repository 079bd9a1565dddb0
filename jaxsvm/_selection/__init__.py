"""Splits, cross-validation and search."""
