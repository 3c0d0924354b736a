"""Benchmark results as the Markdown tables of docs/benchmarks.md."""

from importlib.metadata import version

from emocell.thread_limits import resolve_thread_count

SECTIONS = {
    "search": "Exact search beside approximate indexes",
    "similarity": "Similarity, and other searches",
    "kinds": "Text and vectors",
    "style": "Styles",
    "style_set": "Every style at once",
    "rules": "Rules and combinations",
    "shapes": "Other shapes",
    "growth": "Growth and memory",
    "start": "Starting and compiling",
    "dask": "Dask",
    "reuse": "Reuse",
    "levels": "Features with many levels",
    "effects": "Effects and segments",
    "store": "Saving, opening and retaining",
    "reading": "Reading files",
    "kernels": "Dense kernels",
    "cells": "Cells",
    "estimators": "Companion estimators",
    "discovery": "Discovery and stability",
    "report": "Reports and plots",
}
LIBRARIES = ["numba", "numpy", "polars", "scipy", "scikit-learn", "faiss-cpu", "lightgbm"]


def format_number(number):
    """Round to two significant digits, or to three from 100 up."""
    rounded = float(f"{number:.2g}" if number < 100 else f"{number:.3g}")
    return f"{rounded:,g}"


def format_duration(seconds):
    if seconds >= 1:
        return f"{format_number(seconds)} s"
    return f"{format_number(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{format_number(seconds * 1e6)} µs"


def format_memory(peak_bytes):
    if peak_bytes is None:
        return ""
    return "< 1 MB" if peak_bytes < 1e6 else f"{format_number(peak_bytes / 1e6)} MB"


def select_baselines(result):
    """Return the fastest of the baselines that share a target, and each that has none, fastest first."""
    slowest_first = sorted(result["baselines"], key=lambda baseline: -baseline["speedup"])
    by_target = {baseline["target"] or baseline["name"]: baseline for baseline in slowest_first}
    return sorted(by_target.values(), key=lambda baseline: baseline["speedup"])


def is_target_missed(baseline):
    return baseline["speedup"] < (baseline["target"] or 0)


def format_speedup(baseline):
    text = f"{format_number(baseline['speedup'])}×"
    if is_target_missed(baseline):
        text = f"**{text}**"
    return f"{text}†" if baseline["is_extrapolated"] else text


def format_baseline(baseline):
    text = f"{format_speedup(baseline)} {baseline['name']}"
    if baseline["target"] is None:
        return text
    return f"{text} (target {format_number(baseline['target'])}×{', missed' if is_target_missed(baseline) else ''})"


def format_metric(metric):
    text = metric["template"].format(metric["value"])
    if metric["max_value"] is not None:
        target = f"under {metric['max_value']:g}"
        is_missed = metric["value"] >= metric["max_value"]
    elif metric["min_value"] is not None:
        target = f"{metric['min_value']:g} or more"
        is_missed = metric["value"] < metric["min_value"]
    else:
        return text
    return f"{text} (target {target}{', **missed**' if is_missed else ''})"


def format_remarks(result, baselines):
    remarks = [*map(format_baseline, baselines), *map(format_metric, result["metrics"])]
    return [*remarks, f"‡ {result['approximation']}"] if result["approximation"] else remarks


def format_time(result):
    return format_duration(result["seconds"]) + ("‡" if result["approximation"] else "")


def format_table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def format_result_list(results):
    rows = [
        [
            result["workload"],
            format_time(result),
            format_memory(result["peak_bytes"]),
            "<br>".join(format_remarks(result, select_baselines(result))),
        ]
        for result in results
    ]
    return format_table(["Workload", "Time", "Peak memory", "Speedup and other figures"], rows)


def group_by_case_count(results):
    """Map each row name of a grid to its results by case count."""
    rows = {}
    for result in results:
        row_name, case_count = result["workload"]
        rows.setdefault(row_name, {})[case_count] = result
    return rows


def format_result_grid(title, results):
    def format_grid_cell(result):
        return "" if result is None else ", ".join([format_time(result), *map(format_speedup, result["baselines"])])

    case_counts = sorted({result["workload"][1] for result in results})
    rows = [
        [row_name, *(format_grid_cell(row.get(case_count)) for case_count in case_counts)]
        for row_name, row in group_by_case_count(results).items()
    ]
    approximations = dict.fromkeys(result["approximation"] for result in results if result["approximation"])
    table = format_table(["Cases", *(f"{case_count:,}" for case_count in case_counts)], rows)
    return f"{title}:\n\n{table}" + "".join(f"\n‡ {approximation}\n" for approximation in approximations)


def format_machine(machine_info):
    cpu = machine_info["cpu"]
    instruction_sets = [name for flag, name in [("avx512f", "AVX-512"), ("avx2", "AVX2")] if flag in cpu["flags"]]
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    return (
        f"Measured on {resolve_thread_count(None)} threads of an {cpu['brand_raw']} "
        f"({[*instruction_sets, cpu['arch']][0]}), with Python {machine_info['python_version']},\n{libraries}.\n"
    )


def format_section(results):
    grids = dict.fromkeys(result["grid"] for result in results)
    tables = []
    for grid in grids:
        grid_results = [result for result in results if result["grid"] == grid]
        tables.append(format_result_list(grid_results) if grid is None else format_result_grid(grid, grid_results))
    return "\n".join(tables)


def update_sections(text, machine_info, results_by_section):
    """Return the generated `text` with the sections of `results_by_section` replaced, and the others unchanged."""
    bodies = dict(section.split("\n\n", 1) for section in text.split("\n## ")[1:])
    bodies |= {SECTIONS[name]: format_section(results) for name, results in results_by_section.items()}
    sections = [f"## {title}\n\n{bodies[title]}" for title in SECTIONS.values() if title in bodies]
    return "\n" + "\n".join([format_machine(machine_info), *sections])
