"""From a failure to a decision, without I/O. `flow.py` orders the experiments, and `verdict.py` judges."""
