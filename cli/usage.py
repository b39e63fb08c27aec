"""`stoker usage`: requests and tokens by day, key and model."""

from cli.client_settings import UsageSettings, connect
from cli.terminal import make_table, print_table

_HEADINGS = {
    "requests": "Requests",
    "input_tokens": "Input tokens",
    "cached_tokens": "Of those, cached",
    "output_tokens": "Output tokens",
}


def show_usage(settings: UsageSettings) -> None:
    report = connect(settings).usage(settings.start, settings.end)
    if settings.as_json:
        return print(report.model_dump_json())
    if not report.data:
        return print("There is no usage for these days. Usage is kept for a year.")
    rows = [
        {"Day (UTC)": str(row.date), "Key": row.owner, "Model": row.model or "-"}
        | {heading: f"{getattr(row, name):,}" for name, heading in _HEADINGS.items()}
        for row in report.data
    ]
    total = {
        heading: f"{sum(getattr(row, name) for row in report.data):,}"
        for name, heading in _HEADINGS.items()
    }
    return print_table(make_table([*rows, {"Day (UTC)": "Total", "Key": "", "Model": ""} | total]))
