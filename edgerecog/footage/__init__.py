"""Work on unlabeled footage, offline: find its vehicles, search them, and review their clusters."""
