"""Score a model on a dataset. The same as `wmir evaluate`."""

import sys

from wmir.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
