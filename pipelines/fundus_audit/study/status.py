"""How far each reader has got, for the study's coordinator."""

from datetime import datetime

import pandas as pd

from fundus_audit.study.database import Study
from fundus_audit.study.design import ANNOTATION, ARMS, REVIEW


def progress_table(study: Study) -> pd.DataFrame:
    """A row for each reader. The last activity is an answer or a look at a case, in this machine's time."""
    activity = "SELECT reader, answered_at AS at FROM answers"
    if study.version > 1:
        activity += " UNION ALL SELECT reader, seen_at FROM viewings"
    latest = dict(map(tuple, study.rows(f"SELECT reader, max(at) FROM ({activity}) GROUP BY reader")))
    rows = []
    for reader in study.settings["readers"]:
        tasks = {row["task"]: f"{row['done']} of {row['total']}" for row in study.progress(reader)}
        seen = "never"
        if reader in latest:
            seen = f"{datetime.fromisoformat(latest[reader]).astimezone():%Y-%m-%d %H:%M %Z}"
        in_order = {task: tasks[task] for task in (*ARMS, ANNOTATION, REVIEW) if task in tasks}
        rows.append({"reader": reader} | in_order | {"last activity": seen})
    return pd.DataFrame(rows)
