"""Tells what a trial's result may rest on besides its own code, such as a build or a cache."""
