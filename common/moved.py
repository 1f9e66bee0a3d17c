"""Empty. It goes with its last two imports."""
