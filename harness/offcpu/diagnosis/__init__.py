"""What went wrong in a test, and which line to fix. Knows torch and CUDA's words, not the device.

`explain` reads an exception and its traceback. `tracer` watches a second run of the test, for the
origins of stray tensors and for the failures that the first one hid.
"""
