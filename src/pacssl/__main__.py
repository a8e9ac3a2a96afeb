import sys

from pacssl.cli.main import main

sys.exit(main())
