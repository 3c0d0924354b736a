"""The four steps: retrieve, reuse, revise and retain."""
