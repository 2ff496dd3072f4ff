"""What scripts import from `ursactl`."""
