"""A learner's own copies of the notebooks, and the new editions that an upgrade brings."""
