"""`python -m gpuqueue`."""

import sys

from gpuqueue.cli.main import main

sys.exit(main())
