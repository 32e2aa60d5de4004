"""Holds what the tests share: a fake GitHub, simulated suites, and small real projects."""
