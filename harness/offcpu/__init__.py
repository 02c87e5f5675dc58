"""Find GPU-only PyTorch bugs on CPU-only CI. Importing this package never imports torch."""
