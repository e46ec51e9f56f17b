"""Distils, verifies and certifies a policy. `python train.py --help` lists the flags."""

import sys

from wae_mdp.train import main

if __name__ == "__main__":
    sys.exit(main())
