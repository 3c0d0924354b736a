"""Type-check the Python blocks of the README and the docs with strict mypy, one module per page."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def extract_python(text: str) -> str:
    """Return the Python blocks of a page, padded so that each keeps its line numbers."""
    source = ""
    for block in PYTHON_BLOCK.finditer(text):
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    return source


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
            module_path = Path(directory, f"page_{page.stem.replace('-', '_')}.py")
            module_path.write_text(extract_python(page.read_text(encoding="utf-8")), encoding="utf-8")
        return subprocess.run([sys.executable, "-m", "mypy", "src", directory], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
