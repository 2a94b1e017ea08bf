"""Imputation, anomalies, recommendation, synthesis, report."""
