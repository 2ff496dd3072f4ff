"""Users' Python."""
