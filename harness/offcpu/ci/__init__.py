"""The logic of the GitHub workflows, which call it as `python -m offcpu.ci`."""
