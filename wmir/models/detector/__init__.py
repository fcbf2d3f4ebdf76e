"""A closed-set object detector as a grounder."""
