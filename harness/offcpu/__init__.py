"""Find GPU-only PyTorch bugs on CPU-only CI. Importing this package never imports torch.

PYTEST_DONT_REWRITE: a child process imports it before pytest could, and pytest would warn.
"""
