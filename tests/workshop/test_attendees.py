import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="The script is for Linux.")
def test_a_process_that_has_ended_is_not_waited_for():
    processes_of = runpy.run_path(Path(__file__).parents[2] / "workshop/attendees.py")["processes_of"]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert child.pid in processes_of(os.getuid())
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # It stays a zombie.
        assert child.pid not in processes_of(os.getuid())
