"""Quantification theory type I: `design` codes the features, `regression` fits a scale, `segments` compares groups."""
