"""The updates of the atoms in the learners."""
