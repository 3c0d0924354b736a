"""Gaussian process regression of ratings on features."""
