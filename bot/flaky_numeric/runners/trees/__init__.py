"""Lays out the base and the variants of the change beside the checkout."""
