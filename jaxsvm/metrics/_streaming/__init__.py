"""Mergeable states, for evaluating in batches or across devices.

Each is a pytree of a fixed shape. `update` adds a batch, `merge` joins two states, and neither
changes its arguments. Totals are held with twice the working digits, so they do not drift.
"""
