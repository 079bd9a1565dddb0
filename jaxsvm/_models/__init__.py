"""Fitted models: prediction, margins, classes, calibration and the saved format."""
