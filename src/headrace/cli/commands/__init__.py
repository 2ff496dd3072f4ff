"""The commands. Every module here is imported at start-up, so each imports what it needs inside its handlers."""
