"""The options that several commands take."""

from typing import Annotated

from typer import Option

Date = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="The run's date. Default: lag_days before today.")]
FirstDay = Annotated[str, Option("--from", metavar="YYYY-MM-DD", help="The first day.")]
LastDay = Annotated[str, Option("--to", metavar="YYYY-MM-DD", help="The last day, which is included.")]
Jobs = Annotated[int, Option(metavar="N", min=1, help="Work on N days at a time. The results are the same.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Why. Recorded with your name and the time.")]
RunId = Annotated[str | None, Option(help="Store the plan under this id. A worker with TF_CONFIG joins it.")]
VersionNumber = Annotated[int | None, Option(help="The version to use. Default: the live one.")]
Checkpoint = Annotated[int | None, Option(metavar="STEP", help="Use this checkpoint of the newest training.")]
KeepFormulas = Annotated[
    bool, Option("--keep-formulas", help="Write cells such as =SUM(A1) to CSV with no ' before them.")
]
