import re
from pathlib import Path
from typing import Any

import nbclient
import nbformat
import pytest

PROJECT = Path(__file__).parents[2]
NOTEBOOK = PROJECT / "examples" / "two_clusters.ipynb"


def test_the_example_notebook_runs(tmp_path: Path) -> None:
    notebook: Any = nbformat.read(NOTEBOOK, as_version=4)  # type: ignore[no-untyped-call]
    nbclient.NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output["data"].get("text/html", "") for output in outputs if "data" in output]
    assert any("<table" in page and "B200, thin network" in page for page in shown)
    assert shown[-1].startswith("<iframe")


@pytest.mark.filterwarnings("ignore::tutti.TuttiWarning")
def test_the_manuals_examples_run(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    without_torch = (PROJECT / "docs" / "python.md").read_text().split("## Reducing gradients")[0]
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"^```python\n(.*?)^```", without_torch, re.MULTILINE | re.DOTALL)), {})
    assert "--tensor-model-parallel-size" in (tmp_path / "run.sh").read_text()
