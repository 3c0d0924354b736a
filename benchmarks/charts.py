"""The chart of docs/benchmarks.md: each workload's speedup over its fastest baseline, and growth with case count."""

from matplotlib.figure import Figure

from benchmarks.tables import format_number, group_by_case_count

CHARTED_SECTIONS = ["search", "kinds", "style", "style_set", "rules", "effects", "kernels"]
WIN_COLOR = "#0072b2"
LOSS_COLOR = "#d55e00"
INCHES_PER_BAR = 0.16
GROWTH_INCHES = 3


def draw_chart(results_by_section, path):
    results = [result for name in CHARTED_SECTIONS for result in results_by_section[name] if result["baselines"]]
    speedup_inches = 1 + INCHES_PER_BAR * len(results)
    figure = Figure(figsize=(12, speedup_inches + GROWTH_INCHES), layout="constrained")
    upper, lower = figure.subfigures(2, height_ratios=[speedup_inches, GROWTH_INCHES])
    draw_speedups(upper.add_subplot(), results)
    draw_growth(lower.add_subplot(), [result for result in results_by_section["growth"] if result["grid"]])
    figure.savefig(path, dpi=90)


def format_workload(result):
    if result["grid"] is None:
        label = result["workload"]
    else:
        row_name, case_count = result["workload"]
        label = f"{result['grid'].partition(',')[0]}: {row_name}, {case_count:,} cases"
    return f"{label}‡" if result["approximation"] else label


def draw_speedups(ax, results):
    """Draw one bar per result, from 1× to its speedup, so that losses point left."""
    baselines = [min(result["baselines"], key=lambda baseline: baseline["speedup"]) for result in results]
    for position, baseline in enumerate(baselines):
        speedup = baseline["speedup"]
        ax.barh(position, speedup - 1, left=1, color=WIN_COLOR if speedup >= 1 else LOSS_COLOR)
        label = f" {format_number(speedup)}×{'†' if baseline['is_extrapolated'] else ''} {baseline['name']}"
        ax.text(max(speedup, 1), position, label, size=7, va="center", in_layout=False)
    ax.axvline(1, color="black", linewidth=0.5)
    ax.set(xscale="log", title="Speedup over the fastest baseline († extrapolated, ‡ emocell approximates)")
    ax.set(xticks=[0.1, 1, 10, 100], ylim=(len(results), -1))
    ax.set_xlim(min(0.08, *(0.8 * baseline["speedup"] for baseline in baselines)), 100_000)
    ax.set_yticks(range(len(results)), map(format_workload, results))
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.tick_params(labelsize=7)
    ax.spines[["top", "right"]].set_visible(False)


def draw_growth(ax, results):
    for row_name, row in group_by_case_count(results).items():
        ax.loglog(list(row), [result["seconds"] for result in row.values()], marker="o", label=row_name)
    ax.set(xlabel="cases", ylabel="seconds", title="Growth")
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    ax.spines[["top", "right"]].set_visible(False)
