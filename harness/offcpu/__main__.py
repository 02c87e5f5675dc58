"""`python -m offcpu`."""

import sys

from offcpu.cli import main

sys.exit(main())
