"""Runs the trials that the diagnoses ask for."""
