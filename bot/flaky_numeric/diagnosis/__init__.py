"""Leads from a failure to a decision, without I/O.

Each experiment is a generator that yields the trials it wants and is sent their outcomes. `flow.py` orders
the experiments, the `Ledger` keeps every trial, and `judge/verdict.py` judges the evidence.
"""
