"""From surveys to points in emotion space."""
