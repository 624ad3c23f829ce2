"""Writes its command line and variables to $DESCRIPTIONS/RANK.json."""

import json
import os
import sys
from pathlib import Path

description = {"argv": sys.orig_argv[1:], "env": dict(os.environ)}
Path(os.environ["DESCRIPTIONS"], f"{os.environ['RANK']}.json").write_text(json.dumps(description))
