"""Fine-tune a model with LoRA. The same as `wmir train`."""

import sys

from wmir.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
