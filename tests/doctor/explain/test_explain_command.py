import io
import json
import subprocess
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from helpers.book import load_ipython_extension
from helpers.doctor.explain import explain, log_sources
from helpers.errors import InputError

MISSING = "ImportError: libnvinfer.so.8: cannot open shared object file: No such file or directory"


@pytest.fixture
def log(tmp_path):
    def write(content):
        path = tmp_path / "build.log"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def test_json_puts_the_root_cause_first_and_folds_repeats(trtlab, log):
    lines = [
        "CUDA lazy loading is not enabled.",
        "TensorRT was linked against cuDNN 8.9.0 but loaded cuDNN 8.7.0",
        "Failed to create TensorrtExecutionProvider.",
        *[MISSING] * 3,
    ]
    status, out, _ = trtlab("explain", log("\n".join(lines)), "--json")
    findings = json.loads(out)["findings"]
    assert status == 0
    assert [(finding["kind"], finding["severity"]) for finding in findings] == [
        ("shared-library-not-found", "error"),
        ("ort-provider-unavailable", "error"),
        ("linked-vs-loaded-version", "warning"),
        ("lazy-loading-off", "info"),
    ]
    assert list(findings[0]) == ["kind", "severity", "line", "cause", "fix"]
    assert findings[0]["line"] == MISSING
    assert "(line 4 and 2 more)" in trtlab("explain", log("\n".join(lines)))[1]


@pytest.mark.parametrize("text", ["Bus error", "CUDA lazy loading is not enabled.\nBus error"])
def test_an_unknown_failure_is_not_recognised(trtlab, log, text):
    status, out, _ = trtlab("explain", log(text))
    assert status == 0
    assert "not recognised" in out


def test_standard_input_and_a_console_that_lacks_the_characters(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    text = "LINK : fatal error LNK1104: 无法打开文件“nvinfer.lib”"
    command = [sys.executable, "-m", "helpers", "explain", "-"]
    done = subprocess.run(command, input=text.encode("gbk"), capture_output=True, check=True)
    assert b"link-library-not-found" in done.stdout
    assert explain(text.encode("gbk")).findings[0].line == text


def test_bad_input_gets_one_message(trtlab, log, tmp_path, monkeypatch):
    monkeypatch.setattr(log_sources, "LIMIT_MIB", 1)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b" \n")))
    for argument, said in [
        (tmp_path / "absent.log", "absent.log"),
        (tmp_path, tmp_path.name),
        ("-", "2>&1"),
        (log(b"x" * (2**20 + 1)), "larger than 1 MiB"),
    ]:
        status, out, err = trtlab("explain", argument)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert said in err
    with pytest.raises(InputError, match="not NoneType"):
        explain(None)


def test_a_wrapped_line_is_quoted_whole():
    line = f"/opt/{'a' * 52}/app: libnvinfer_plugin.so.10: cannot open shared object file"
    (finding,) = explain(f"start\n{line[:80]}\n{line[80:]}\nend").findings
    assert finding.line == line
    assert "`libnvinfer_plugin.so.10`" in finding.cause


@pytest.mark.parametrize("separator", ["\n", " "])
def test_an_error_is_found_deep_in_a_long_log(separator):
    noise = f"[V] [TRT] Tactic: 0x53604f016bff6d61 Time: 0.00489399{separator}" * 20_000
    for shift in range(4):
        (finding,) = explain(f"{'.' * shift}{noise}{MISSING}{separator}{noise}").findings
        assert MISSING in finding.line
        assert len(finding.line) < 2000


def test_log_text_stays_text():
    explanation = explain("<script>alert(1)</script>\x1b]0;title\a Invalid Feed Input Name:<img src=x>{0}")
    assert "<script" not in explanation._repr_html_() and "<img" not in explanation._repr_html_()
    assert "&lt;script&gt;" in explanation._repr_html_()
    assert "\x1b" not in str(explanation) and "\a" not in str(explanation)


def test_a_lesson_explains_only_known_exceptions_and_only_once(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
    shell = InteractiveShell.instance()

    def shown(code):
        with capture_output() as captured:
            shell.run_cell(code)
        return [output.data["text/plain"].split()[1] for output in captured.outputs]

    try:
        load_ipython_extension(shell)
        load_ipython_extension(shell)
        assert shown(f"raise RuntimeError('no engine') from OSError({MISSING!r})") == [
            "shared-library-not-found"
        ]
        assert shown(f"1 / 0  # {MISSING}") == []
        assert shown("pass") == []
    finally:
        InteractiveShell.clear_instance()
