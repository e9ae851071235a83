"""`fundus-audit study`: create a reader study, serve it, export its answers and analyse them."""

import contextlib
import socket
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fundus_audit.study.design import StudyDesign

study = App(name="study", help="Run a reader study: grading with and without AI, annotation, heatmap review.")
_HOST, _PORT = "127.0.0.1", 8642


def _print_links(links: dict[str, str]) -> None:
    width = max(map(len, links))
    print(*(f"  {reader:{width}}  {link}" for reader, link in links.items()), sep="\n", flush=True)


@study.command(sort_key=1)
def create(run: Path, *, out: Path, design: Annotated[StudyDesign, Parameter(name="*")]) -> None:
    """Draw cases from an explain run, and give each reader a private link.

    Parameters
    ----------
    run
        The --out folder of `fundus-audit explain`.
    out
        A new folder for the study.
    """
    from fundus_audit.study.create import create_study
    from fundus_audit.study.database import Study

    create_study(run, design, out)
    with Study(out) as made:
        tasks = ", ".join(f"{row['total']} {row['task']}" for row in made.progress(design.readers[0]))
        print(f"Each reader has these cases: {tasks}.")
        print(f"The links work once you run `fundus-audit study serve {out}`:")
        _print_links(made.links(f"http://{_HOST}:{_PORT}"))


@study.command(sort_key=2)
def serve(data: Path, *, host: str = _HOST, port: int = _PORT) -> None:
    """Serve a study to its readers until Ctrl-C.

    Parameters
    ----------
    data
        The study's folder.
    host
        The address to listen on. By default only this computer can connect.
    port
        The port to listen on; 0 takes a free one.
    """
    from fundus_audit.study.database import Study
    from fundus_audit.study.server import listen, run_server

    with Study(data) as opened, listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        address, port = listener.getsockname()
        if not address.startswith("127."):
            print("Warning: photographs and links will cross the network unencrypted. Prefer an HTTPS proxy.")
        print("Serving until Ctrl-C. Send each reader their own link only:")
        # The address that means "every network" is not one that a reader can open.
        _print_links(opened.links(f"http://{socket.gethostname() if address == '0.0.0.0' else host}:{port}"))
        run_server(opened, listener)


@study.command(sort_key=3)
def status(data: Path) -> None:
    """Show each reader's progress by task, and when they were last active.

    Parameters
    ----------
    data
        The study's folder.
    """
    from fundus_audit.study.database import Study
    from fundus_audit.study.status import progress_table

    with Study(data) as opened:
        print(progress_table(opened).to_string(index=False, col_space=12))


@study.command(sort_key=4)
def export(data: Path, *, out: Path, without: tuple[str, ...] = ()) -> None:
    """Write the answers so far as CSV files, with consensus marks for `explain --points`.

    Parameters
    ----------
    data
        The study's folder.
    out
        The folder for the files.
    without
        A reader to leave out, such as one who withdrew. May be repeated.
    """
    from fundus_audit.study.export import export_results, off_the_retina
    from fundus_audit.study.results import read_results

    results = read_results(data, without)
    written = export_results(results, out)
    if not written:
        print("There are no answers to export.")
    for name, table in written.items():
        print(f"{out / name}: {len(table)} rows on {table['image_id'].nunique()} photographs")
    if strays := off_the_retina(results.marks).sum():
        print(f"{strays} marks lie outside the retina. They are in marks.csv, and not in the points.")
    for note in results.notes:
        print(note)


@study.command(sort_key=5, alias="analyze")
def analyse(
    data: Path | None = None,
    *,
    out: Path,
    confidence: Path | None = None,
    marks: Path | None = None,
    without: tuple[str, ...] = (),
) -> None:
    """Compare the arms and measure agreement, in summary.json and report.html.

    Parameters
    ----------
    data
        A study's folder, or a table of gradings: reader, image_id, arm, answer and truth, and optionally
        grade, model_prediction, seconds and confidence.
    out
        The folder for the results.
    confidence
        A second table with reader, image_id, arm and confidence.
    marks
        A table of lesion marks: reader, image_id, and x and y in a 512 px crop of the retina.
    without
        A reader of the study to leave out. May be repeated.
    """
    from fundus_audit.study.analysis import analyse_study, gather

    sources = {"data": data, "confidence": confidence, "marks": marks, "without": ", ".join(without)}
    results = gather(data, confidence, marks, without)
    summary = analyse_study(results, out, {name: str(value) for name, value in sources.items() if value})
    for outcome, unit in {"accuracy": "", "time": " s", "confidence": ""}.items():
        if outcome in summary.get("grading", {}):
            means = summary["grading"][outcome]["overall"][0]["means"]
            print(f"{outcome.capitalize()}:", ", ".join(f"{m['arm']} {m['mean']:.3g}{unit}" for m in means))
    if interrupted := summary.get("grading", {}).get("interrupted"):
        print(f"{interrupted} gradings were interrupted. The report also gives the times without them.")
    print(*results.notes, f"Report: {out / 'report.html'}", sep="\n")
