import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

ERROR = r"D:\new\User's\x.h(56,10): fatal error C1083: Cannot open include file: 'cuda_runtime_api.h'"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "helpers.book")
    yield shell
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(
    ("first_line", "noise"),
    [
        ("", '""" \'\'\' " \\N \\x \\'),
        ("", '""")\nran.append(1)\n("""'),
        ("", "%time ran.append(1)\n>>> ran.append(1)\n{ran.append(1)}"),
        (" {ran.append(1)}", ""),
    ],
)
def test_pasted_text_is_explained_and_never_run(shell, first_line, noise):
    shell.user_ns["ran"] = ran = []
    with capture_output() as captured:
        shell.run_cell(f"%%explain{first_line}\n{noise}\n{ERROR}\n{noise}").raise_error()
    [shown] = captured.outputs
    assert "missing-header" in shown.data["text/plain"] and ERROR in shown.data["text/plain"]
    assert ran == []
