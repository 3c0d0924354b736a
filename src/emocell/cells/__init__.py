"""Emotional cells: fuzzy regions of an emotion space, their fitting, and fuzzy logic over them."""
