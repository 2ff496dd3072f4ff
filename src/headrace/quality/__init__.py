"""Quality checks, units and resampling, on NumPy arrays of any rank. They serve rows and datasets alike."""
