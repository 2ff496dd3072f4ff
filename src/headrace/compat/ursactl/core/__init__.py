"""The classes of `ursactl.core`, over a project folder on this machine."""
