"""Run the benchmarks, or the named sections, and write their page: `python -m benchmarks [search style …]`."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.charts import CHARTED_SECTIONS, draw_chart
from benchmarks.tables import SECTIONS, update_sections

ROOT = Path(__file__).parents[1]
PAGE_PATH = ROOT / "docs" / "benchmarks.md"
RESULTS_DIRECTORY = ROOT / ".benchmarks"
GENERATED_MARKER = "<!-- `python -m benchmarks` writes everything below. -->\n"


def get_results_path(section):
    return RESULTS_DIRECTORY / f"{section}.json"


def run_section(section):
    """Run one file in its own process, so that it inherits no other's memory. Return whether it passed."""
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    options = ["-q", "--benchmark-quiet", f"--benchmark-json={get_results_path(section)}"]
    process = subprocess.run([sys.executable, "-m", "pytest", f"benchmarks/test_{section}.py", *options], cwd=ROOT)
    if process.returncode:
        get_results_path(section).unlink(missing_ok=True)
    return process.returncode == 0


def write_page():
    """Update the sections that have results on this machine, and the chart if all of its sections do."""
    paths = {section: get_results_path(section) for section in SECTIONS}
    runs = {section: json.loads(path.read_bytes()) for section, path in paths.items() if path.exists()}
    results = {section: [entry["extra_info"] for entry in run["benchmarks"]] for section, run in runs.items()}
    introduction, _, tables = PAGE_PATH.read_text(encoding="utf-8").partition(GENERATED_MARKER)
    tables = update_sections(tables, next(iter(runs.values()))["machine_info"], results)
    PAGE_PATH.write_text(introduction + GENERATED_MARKER + tables, encoding="utf-8")
    if results.keys() >= {*CHARTED_SECTIONS, "growth"}:
        draw_chart(results, PAGE_PATH.parent / "images" / "benchmarks.png")


def main(sections):
    if unknown_sections := set(sections) - set(SECTIONS):
        sys.exit(f"There is no benchmark {', '.join(unknown_sections)}. Choose from: {', '.join(SECTIONS)}.")
    if failed_sections := [section for section in sections or SECTIONS if not run_section(section)]:
        sys.exit(f"The page is unchanged, since these failed: {', '.join(failed_sections)}.")
    write_page()


if __name__ == "__main__":
    main(sys.argv[1:])
