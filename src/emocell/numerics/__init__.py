"""Sampling, folds and ridge regression."""
