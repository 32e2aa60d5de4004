"""The pytest plugin: the recorder, and the inside of every trial.

It is copied into users' environments under other names, so its imports are relative, and reach only
the standard library and pytest.
"""
