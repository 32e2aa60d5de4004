"""Defines the frozen records that the parts hand to one another: `results`, then `trials`, then `report`."""
