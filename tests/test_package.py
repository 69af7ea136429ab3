import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import onnxscope

ROOT = Path(__file__).parents[1]


def test_every_public_name_exists_and_is_documented():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")

    for name in onnxscope.__all__:
        assert getattr(onnxscope, name).__doc__
        assert f"`{name}" in reference


def test_the_version_stands_the_same_in_both_places():
    assert (
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
        == onnxscope.__version__
    )


def test_diagnosing_imports_no_widget_or_optional_library():
    script = (
        "import sys, onnxscope; assert 'numpy' not in sys.modules; onnxscope.diagnose; "
        "print(*{'anywidget', 'ipywidgets', 'plotly', 'torch', 'dask'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_a_built_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT],
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = (
        "import sys; sys.path.insert(0, 'site'); import onnxscope.cli; "
        "assert 'site' in onnxscope.cli.__file__.replace('site-packages', ''); "
        "sys.exit(onnxscope.cli.main(['demo', '--output', 'demo.html']))"
    )

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert "look swapped in this export" in printed
    assert (tmp_path / "demo.html").stat().st_size < 3e6
