"""Solve every point of a grid on every training part, for every machine of a model.

A part is the rows that remain when some are held out, and a machine is one two-sided problem.
`layout` cuts this work into pieces, `piece` is the compiled program that solves one, and `paths`
walks up the sorted C values so that each lane starts from its neighbour.
"""
