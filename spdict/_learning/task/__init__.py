"""Task-driven dictionary learning (Mairal, Bach and Ponce, 2012)."""
