"""One pytest process a mode, whose results outlive it. Never imports torch."""
