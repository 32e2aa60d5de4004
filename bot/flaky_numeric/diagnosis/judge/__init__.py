"""Decides the verdict from the evidence. It runs no trial."""
