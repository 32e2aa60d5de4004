"""What can be said of the user's test command once it has ended, before any trial.

The `run` action does this with whatever Python the runner has and nothing installed, so these modules need
only the standard library of Python 3.8.
"""
