"""The constants of the updates of the atoms."""
