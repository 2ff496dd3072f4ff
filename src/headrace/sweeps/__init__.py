"""What a sweep needs that knows no plan: its list of runs, its index, and the test of whether a run can be reused."""
