import json
import os
import subprocess
import sys

import onnx
import pytest

import onnxfold
from onnxfold.command import terminal
from onnxfold.command.parsing import parse_dims, parse_shapes, parse_size
from oracle import op_types, parse, sketch

pytestmark = pytest.mark.posix


@pytest.fixture(autouse=True)
def in_scratch(monkeypatch, root, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").symlink_to(root / "models")


def test_the_demo_and_its_report(command, tmp_path):
    ran = command("models/demo.onnxtxt", "out.onnx", "--report", "r.json")
    assert (ran.code, ran.err, op_types(onnx.load("out.onnx"))) == (0, "", ["Add", "Slice"])
    assert "not run" in ran.out
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["format"], report["status"], report["nodes_before"], report["nodes_after"]) == (1, "SUCCESS", 4, 2)
    assert report["bytes_after"] == os.path.getsize("out.onnx")
    assert sorted((r["node"], r["op_type"], r["outputs"], r["status"], r["reason"]) for r in report["remarks"]) == [
        ("patch", "ScatterElements", ["patch"], "SUCCESS", None),
        ("reverse", "Slice", ["reverse"], "NOT_CHANGED", "runtimes_disagree"),
        ("second_row", "Slice", ["second_row"], "SUCCESS", None),
    ]


def test_a_second_run_changes_nothing_and_exits_0(command, tmp_path):
    assert command("models/demo.onnxtxt", "a.onnx", "--quiet") == (0, "", "")
    ran = command("a.onnx", "b.onnx")
    assert (ran.code, "status       NOT_CHANGED" in ran.out) == (0, True)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_without_an_output_nothing_is_written(command):
    assert (command("models/demo.onnxtxt").code, os.listdir()) == (0, ["models"])


def test_version(process):
    assert process("--version") == (0, f"onnxfold {onnxfold.__version__}\n", "")


def test_the_same_bytes_from_every_process(process, monkeypatch, tmp_path):
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        process("models/dynamic_shapes.onnxtxt", f"{seed}.onnx", "--report", f"{seed}.json")
    assert all(
        (tmp_path / f"1.{kind}").read_bytes() == (tmp_path / f"2.{kind}").read_bytes() for kind in ("onnx", "json")
    )


def test_a_plain_run_imports_nothing_that_it_does_not_use(root):
    program = "import cli, sys; cli.main(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program, root / "models/demo.onnxtxt"], cwd=root, capture_output=True, text=True
    )
    modules = set(done.stdout.splitlines()[-1].split())
    assert "folding.analysis.sweep" in modules
    assert not {"rich", "onnxruntime", "onnx.reference", "onnx_ir", "onnxfold.reporting.page", "difflib"} & modules


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4096", 4096),
        ("10MB", 10**7),
        ("1.5 GiB", 3 << 29),
        ("64k", 64_000),
        (" 2 mib", 2 << 20),
        ("1e6", 10**6),
        ("0", 0),
    ],
)
def test_sizes_as_typed(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("x:1,3,224,224", {"x": (1, 3, 224, 224)}),
        ("x:1x3X224\N{MULTIPLICATION SIGN}224", {"x": (1, 3, 224, 224)}),
        ("input:0:1x3", {"input:0": (1, 3)}),
        ("input:0=[1, 3]", {"input:0": (1, 3)}),
        ("1x3", {"": (1, 3)}),
        ("x: (-1, 3)", {"x": (None, 3)}),
        ("x:?x3", {"x": (None, 3)}),
        ("x:Nx3x8", {"x": ("N", 3, 8)}),
        ("x:max_len,3", {"x": ("max_len", 3)}),
        ("ids:1,8 mask:1,8", {"ids": (1, 8), "mask": (1, 8)}),
        ("ids:1x8,mask:1x8", {"ids": (1, 8), "mask": (1, 8)}),
    ],
)
def test_shapes_as_typed(text, shapes):
    assert parse_shapes([text]) == shapes


def test_dims_as_typed():
    assert parse_dims(["batch=1, seq = 8", "past + 1=3"]) == {"batch": 1, "seq": 8, "past + 1": 3}
    assert parse_dims(["batch=1,", "a=2 Max(a, 1) + 1=3"]) == {"batch": 1, "a": 2, "Max(a, 1) + 1": 3}


@pytest.mark.parametrize(
    "words",
    [
        "--input-shape x:2x3 m.onnx out.onnx --outputs y1",
        "m.onnx --input-shape 2,3 out.onnx --unused-output y2",
        "m.onnx out.onnx 3 --overwrite-input-shape x:2,3 --unused-output y2 --no-large-tensor",
        "m.onnx out.onnx --input-shapes x:2,3 --outputs y1 --size-threshold 1024 --model-check --save-as-external-data",
    ],
)
def test_arguments_in_any_order_and_the_flags_of_other_tools(words, command):
    onnx.save(sketch("float[n,m] x", "", "y1 = Shape(x); y2 = Neg(x)"), "m.onnx")
    ran = command(*words.split())
    assert (ran.code, op_types(onnx.load("out.onnx"))) == (0, [])
    assert ("passed" in ran.out) == (" 3 " in words or "check" in words)


def on_a_terminal(root, *words, **environment):
    outer, inner = os.openpty()
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm"} | environment
    subprocess.run([sys.executable, root / "cli.py", *words], stdout=inner, env=environment, check=True)
    os.close(inner)
    with open(outer, "rb", buffering=0) as screen:
        return screen.read(1 << 16).decode()


def test_colour_only_on_a_terminal_that_wants_it_and_never_from_a_name(command, root):
    model = sketch("", "int64 zero = {0}", "y = Div(zero, zero)")
    model.graph.node[0].name = "[red]\x1b]0;title\x07\n"
    onnx.save(model, "m.onnx")
    coloured, plain = (
        on_a_terminal(root, "m.onnx", "--explain"),
        on_a_terminal(root, "m.onnx", "--explain", NO_COLOR="1"),
    )
    assert "\x1b[" in coloured
    assert "\x1b]" not in coloured
    assert "\x1b" not in plain + command("m.onnx", "--explain", "y").out
    assert "[red]\\x1b]0;title\\x07\\n" in coloured


def test_progress_appears_only_after_a_second_and_only_on_a_terminal(capsys, monkeypatch):
    with terminal.progress_bar(True) as progress:
        assert progress is None
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    for now, shown in ((0.5, False), (1.5, True)):
        monkeypatch.setattr(terminal, "monotonic", iter([0, now]).__next__)
        with terminal.progress_bar(True) as progress:
            progress("writing", 1, 2)
        assert ("writing" in capsys.readouterr().err) == shown


def test_a_report_does_not_overwrite_the_results_weights(command, tmp_path):
    model = parse("g (float[512] x) => (float[512] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=1, dims=[512], raw_data=bytes(2048))
    (tmp_path / "in.onnx").write_bytes(model.SerializeToString())
    ran = command(tmp_path / "in.onnx", tmp_path / "o.onnx", "--external-data", "--report", tmp_path / "o.onnx.data")
    assert (ran.code, (tmp_path / "o.onnx.data").read_bytes()) == (2, bytes(2048))


@pytest.mark.parametrize("name", ["n" * 300, "loop"], ids=["too long", "a link to itself"])
def test_an_impossible_output_name_gets_one_line(name, command, root, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    ran = command(root / "models/demo.onnxtxt", tmp_path / name)
    assert (ran.code, ran.err.count("\n")) == (2, 1)


def test_explain_may_come_before_the_model(command, root):
    assert "These causes keep" in command("--explain", root / "models/demo.onnxtxt").out


def test_numpy_loads_only_after_the_process_is_set_up(root):
    program = (
        "import gc, os, sys, cli; assert 'numpy' not in sys.modules; "
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'numpy' and print(gc.isenabled(), os.environ['OPENBLAS_NUM_THREADS'])); "
        "cli.run()"
    )
    words = [sys.executable, "-c", program, root / "models/demo.onnxtxt", "-q"]
    done = subprocess.run(words, cwd=root, env={}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "False 1\n")


def test_help(command):
    ran = command("--help")
    assert (ran.code, "--input-shape " in ran.out, "--overwrite" in ran.out) == (0, True, False)


def in_a_shell(root, line):
    line = f'exec "$0" "$1" {line}'
    return subprocess.run(["bash", "-c", line, sys.executable, root / "cli.py"], capture_output=True, text=True)


@pytest.mark.parametrize("words", ["models/demo.onnxtxt >&-", "models/demo.onnxtxt >/dev/full", "--help >/dev/full"])
def test_standard_output_that_cannot_be_written_gets_one_line(words, root):
    done = in_a_shell(root, words)
    assert (done.returncode, done.stderr.count("\n"), "standard output" in done.stderr) == (2, 1, True)


def test_streams_that_are_not_needed_may_be_closed(root):
    assert in_a_shell(root, "models/demo.onnxtxt out.onnx -q >&- 2>&-").returncode == 0
    assert op_types(onnx.load("out.onnx")) == ["Add", "Slice"]
    assert in_a_shell(root, "absent.onnx 2>/dev/full").returncode == 2


def test_a_reader_that_leaves_early_does_not_hide_a_difference(command, monkeypatch):
    def leave(_):
        raise BrokenPipeError

    monkeypatch.setattr(sys.stdout, "write", leave)
    assert command("models/conv_batch_norm.onnxtxt", "--rtol", "0", "--atol", "0").code == 1


def test_an_unexpected_exception_gets_one_line_and_never_the_code_for_a_difference(command, monkeypatch):
    monkeypatch.setattr(terminal, "_table", lambda _: {}["two\nlines"])
    ran = command("models/demo.onnxtxt")
    assert (ran.code, ran.err.count("\n"), "unexpected KeyError at test_cli.py" in ran.err) == (2, 1, True)


@pytest.mark.parametrize(("before", "code", "files"), [("SIG_DFL", 130, []), ("SIG_IGN", 0, ["out.onnx"])])
def test_a_hangup_leaves_no_partial_file_and_nohup_still_works(before, code, files, root, tmp_path):
    program = (
        f"import cli, signal, sys; signal.signal(signal.SIGHUP, signal.{before}); "
        "sys.addaudithook(lambda event, args: event == 'os.rename' and 'out.onnx' in str(args[1]) and signal.raise_signal(signal.SIGHUP)); "
        "cli.run()"
    )
    words = [sys.executable, "-c", program, "models/demo.onnxtxt", tmp_path / "out.onnx"]
    done = subprocess.run(words, cwd=root, capture_output=True)
    assert (done.returncode, sorted(os.listdir())) == (code, ["models", *files])


@pytest.mark.parametrize(
    ("name", "words"),
    [(b"then_branch", ["o.onnx"]), (b"batch", ["o.onnxtxt"]), (b"", ["\udcff.onnx", "--external-data"])],
)
def test_a_name_that_is_not_utf8_and_cannot_pass_through_gets_one_line(name, words, command, tmp_path):
    branch = "g () => (float[batch,512] a) { a = Add(x, w) }"
    body = f"y = If<then_branch = {branch}, else_branch = {branch}>(c)"
    data = sketch("float[batch,512] x, bool c", "float[512] w = ?", body).SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data.replace(name, b"\xff" + name[1:]) if name else data)
    ran = command("m.onnx", *words)
    assert (ran.code, ran.err.count("\n"), "UTF-8" in ran.err) == (2, 1, True)
    assert sorted(os.listdir()) == ["m.onnx", "models"]
