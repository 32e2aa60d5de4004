"""Explains red numeric tests with controlled reruns.

Nothing is imported here: pytest loads this package in every run of a project that has it installed.
"""
