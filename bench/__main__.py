"""`python -m bench`: print the benchmark table, and optionally write it as JSON."""

import argparse
import importlib
import json
import os
import platform
from pathlib import Path

SUITES = (
    "first_calls",
    "linear",
    "kernels",
    "scale",
    "batches",
    "family",
    "l1_and_joint",
    "experiments",
    "few_shot",
    "metrics",
    "soft",
    "derivatives",
    "estimators",
    "files",
    "tour",
)


def main() -> None:
    """Run the chosen suites."""
    import jax

    from bench.report import format_report

    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "--suite",
        choices=(*SUITES, "accelerator", "gpu_estimate"),
        action="append",
        help="default: all for a CPU",
    )
    parser.add_argument("--data", type=Path, help="a folder with the public data files")
    parser.add_argument("--sets", nargs="+", help="only these data sets")
    parser.add_argument(
        "--cap", type=float, default=120, help="seconds after which a peer's grid is stopped"
    )
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args()

    if jax.default_backend() == "cpu":
        # Warm figures are those of a long loop, which gets compiled. Cold ones lift this again.
        os.environ.setdefault("JAXSVM_BACKEND", "cpu")
    rows, verdicts = [], []
    for suite in options.suite or SUITES:
        found = importlib.import_module(f"bench.{suite}").run(
            options.sets, options.data, options.cap
        )
        rows += found[0]
        verdicts += found[1]
    machine = (
        f"{platform.machine()}, {os.cpu_count()} cores, jax {jax.__version__} on "
        f"{jax.devices()[0].device_kind}, Python {platform.python_version()}"
    )
    print(f"{machine}\n\n{format_report(rows, verdicts)}")
    if options.json:
        results = {
            "machine": machine,
            "rows": [row._asdict() | {"ratio": row.ratio} for row in rows],
            "targets": [verdict._asdict() for verdict in verdicts],
        }
        options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
