import math
import os
from contextlib import closing

import pytest

from helpers.errors import LabError
from helpers.workflow.isolation import CrashError, Worker


@pytest.mark.slow
def test_a_worker_reports_an_abort_with_its_last_words_and_goes_on():
    with closing(Worker()) as worker:
        assert worker.call(os.write, 1, b"noise from an earlier call\n")
        with pytest.raises(CrashError, match=r"crashed \(.+\)\.\nlast words$"):
            worker.call(exec, "import os; os.write(2, b'last words'); os.abort()")
        assert worker.call(os.getpid) != os.getpid()
        with pytest.raises(LabError, match="ValueError"):
            worker.call(math.sqrt, -1)
