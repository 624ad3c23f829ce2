"""Starts the probe, and takes away all that brought it here.

Python imports this file because muster has put its directory on PYTHONPATH. A wrapper script may
run any Python, so the file is valid Python 2 as well.
"""

import os
import sys

directory = os.path.dirname(__file__)
setting = os.environ.pop("MUSTER_PROBE", "")
try:
    probe = __import__("_muster_probe") if setting and sys.version_info[:2] > (3, 7) else None
except Exception:
    probe = None

original = (setting.split(" ")[3:4] or ["set"])[0]
# If PYTHONPATH was empty, a wrapper's `PYTHONPATH=src:$PYTHONPATH` meant the working directory too.
stand_in = [] if original == "set" else [""]
entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
if directory in entries:
    position = entries.index(directory)
    entries[position : position + 1] = stand_in
    if original == "unset" and entries == [""]:
        del os.environ["PYTHONPATH"]
    else:
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)
if directory in sys.path:
    position = sys.path.index(directory)
    has_working_directory = stand_in and len(entries) > 1 and os.getcwd() not in sys.path
    sys.path[position : position + 1] = [os.getcwd()] if has_working_directory else []
sys.path_importer_cache.pop(directory, None)

# The user's own, or the distribution's. If there is none, `site` expects the ImportError.
this_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
finally:
    # Last, so that the probe takes nothing above for the script's own doing.
    try:  # noqa: SIM105
        if probe:
            probe.start(setting)
    except Exception:
        pass
