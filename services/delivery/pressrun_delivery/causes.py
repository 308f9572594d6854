"""Why something failed, in words for a recipient, who has not signed in and may be told no data."""

from pressrun.api.events.v1.events_pb2 import NotificationDue
from pressrun.runtime.failures import may_quote_data

_IN_PLAIN_WORDS = {
    "BAD_CSV": "A CSV file could not be read",
    "BAD_ENCODING": "A file is not in the expected text encoding",
    "BAD_FILE_HEADER": "A file's header row could not be used",
    "BAD_FILE_VALUE": "A value in a file does not fit its column",
    "BAD_PARAMETER": "A parameter is missing, or its value is not valid",
    "BAD_PARQUET": "A Parquet file could not be read",
    "BAD_SQL": "The database rejected a query, as it does when a table or a column is gone",
    "BAD_XLSX": "A workbook could not be read",
    "DUPLICATE_KEY": "Several rows have the same key",
    "FILE_MISSING": "A file that it reads is not there",
    "QUERY_FAILED": "A query stopped with an error while it ran",
    "SCRIPT_FAILED": "A Lua script stopped with an error",
    "SHEET_MISSING": "A workbook lacks the sheet that it reads",
    "UNKNOWN_COLUMN": "A column that it uses is not there",
}
_OTHERWISE = "The definition or the data has a problem"
_WORDED_BY_THE_SCHEDULER = (
    NotificationDue.KIND_OCCURRENCE_SKIPPED,
    NotificationDue.KIND_DELIVERY_FAILED,
)


def cause(notice: NotificationDue, in_full: bool) -> str:
    failure = notice.failure
    if in_full or notice.kind in _WORDED_BY_THE_SCHEDULER or not may_quote_data(failure):
        return failure.message
    if len(notice.run_ids) == 1:
        command = f"runs get {notice.run_ids[0]}"
    elif notice.schedule:
        command = f"schedules history {notice.schedule}"
    else:
        command = f"views get {notice.view}"
    words = _IN_PLAIN_WORDS.get(failure.reason, _OTHERWISE)
    return f"{words} ({failure.reason}). For the details, which may quote data: pressrun {command}"
