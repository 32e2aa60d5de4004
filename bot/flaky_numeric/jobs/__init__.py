"""Holds the three jobs (triage, scan and fix) and the one driver that runs them."""
