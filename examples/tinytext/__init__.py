"""A small text classifier. It is right on the CPU, and has five bugs that a GPU would show."""
