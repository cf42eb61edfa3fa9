"""`python -m albert_prep.run`: the main job, with the flags of ALBERT's own script."""

import sys

from albert_prep.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
