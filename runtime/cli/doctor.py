"""Check this machine, name the fix for each fault, and test the shipped model on it."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import Iterable, List

from runtime.backends.engine_cache import list_failures
from runtime.cli.diagnostics import ADVICE, FAULT, OK, Finding, run_diagnostics
from runtime.errors import UserError


def run_self_test() -> Finding:
    """Build, verify and time the default model, in a subprocess because a GPU fault may abort it."""
    process = subprocess.run(
        [sys.executable, "-m", "engines.self_test"],
        stdout=subprocess.PIPE,
        env=dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)),
    )
    lines = process.stdout.decode("ascii", "ignore").strip().splitlines()
    if process.returncode == 0:
        return Finding("self-test", lines[-1])
    cause = lines[-1] if lines else f"ended with status {process.returncode}"
    return Finding(
        "self-test", cause, FAULT, "see docs/troubleshooting.md, or report it with all of this output"
    )


def list_build_findings() -> List[Finding]:
    """Return a finding for each failed attempt in the engine cache's logs."""
    fix = "include this line in a bug report"
    return [
        Finding("engine build", f"{failure.build}, {failure.attempt}: {failure.reason}", ADVICE, fix)
        for failure in list_failures()
    ]


def print_findings(findings: Iterable[Finding]) -> List[Finding]:
    """Print ``findings`` as they are generated, and return those of level ``FAULT``."""
    faults = []
    for finding in findings:
        print(f"{finding.level:<7}{finding.subject:<14}{finding.value}", flush=True)
        if finding.level != OK:
            print(f"{'':<7}{'fix':<14}{finding.fix}", flush=True)
        if finding.level == FAULT:
            faults.append(finding)
    return faults


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog=sys.argv[0], description=__doc__)
    parser.add_argument("--no-self-test", action="store_true", help="skip building and running the model")
    parser.add_argument(
        "--root", type=Path, default=Path("/"), help="read the system's files from this directory"
    )
    args = parser.parse_args()
    if not args.root.is_dir():
        raise UserError(f"{args.root} is not a directory: name the root of a file system")
    faults = print_findings(run_diagnostics(args.root))
    earlier_failures = list_build_findings()
    print_findings(earlier_failures)
    if not faults and not args.no_self_test:
        result = run_self_test()
        faults = print_findings(
            [*(finding for finding in list_build_findings() if finding not in earlier_failures), result]
        )
    if faults:
        raise UserError(
            f"fix {', '.join(fault.subject for fault in faults)} as shown above, then run this again"
        )
