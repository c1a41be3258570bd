"""``python -m captum_api.cli``, the form that ``torchrun -m`` starts."""

import sys

from . import main

if __name__ == "__main__":
    sys.exit(main())
