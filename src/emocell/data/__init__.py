"""Typed frames to encoded cases, ratings and queries."""
