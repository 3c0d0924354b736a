"""Matplotlib plots of styles, cells, matches and model diagnostics. They need the `report` extra.

Each function draws on `ax`, or on a new pyplot figure, and returns the axes.

Styles: `critical_features`, `form_map`, `memberships`, `history`, `style_map`.
Ratings: `emotion_map`, `level_points`, `profile`, `predicted`.
Effects: `effect_map`, `scores`.
Similarity: `weights`, `why_matched`.
"""

from emocell.plot.bar_charts import critical_features, weights, why_matched
from emocell.plot.diagnostics import memberships, predicted
from emocell.plot.effects import effect_map, scores
from emocell.plot.emotion_map import emotion_map
from emocell.plot.form_map import form_map
from emocell.plot.profiles import level_points, profile
from emocell.plot.styles import history, style_map

__all__ = [
    "critical_features",
    "effect_map",
    "emotion_map",
    "form_map",
    "history",
    "level_points",
    "memberships",
    "predicted",
    "profile",
    "scores",
    "style_map",
    "weights",
    "why_matched",
]
