import sys
from pathlib import Path

from pydantic import NonNegativeInt

from fundus_audit.engine.destination import lasting_path


def selftest(*, seed: NonNegativeInt = 0, out: Path = Path("runs/selftest")) -> None:
    """Train one model on planted lesions and one on a planted shortcut, and audit both.

    Exits 0 only if the audit flags the second and clears the first.

    Parameters
    ----------
    seed
        Decides the generated eyes and the models.
    out
        The folder for the models and their reports.
    """
    from fundus_audit.audit.report.findings import as_text
    from fundus_audit.selftest import EXPECTED
    from fundus_audit.selftest import selftest as run

    out, wrong = lasting_path(out), []
    for name, summary in run(seed, out):
        print(f"{as_text(summary)}\nReport: {out / name / 'audit' / 'report.html'}\n", flush=True)
        if (verdict := summary["verdicts"][name]) != EXPECTED[name]:
            wrong.append(f"the {name} model's verdict is `{verdict}`, not `{EXPECTED[name]}`")
    if wrong:
        sys.exit(f"Self-test failed: {'; '.join(wrong)}.")
    print("Self-test passed: the shortcut model was flagged, and the honest one cleared.")
