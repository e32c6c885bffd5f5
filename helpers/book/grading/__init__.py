"""Grading an exercise: trying the learner's function, and telling them how it did."""
