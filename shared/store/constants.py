"""Constants that Python and the Lua scripts share. A script writes `constants.SWEEP_SIZE`."""

from shared.models import job, owner, totals
from stoker.wire.job import Priority, Status

# A larger body passes through neither Lua nor pub/sub. It is written to a key of its own, in the
# same transaction as its script.
LARGE_BODY_BYTES = 32 * 1024
# In place of a large event, a job's log holds a reference: this mark, then the event's name.
LARGE_EVENT_MARK = "@"
# The most jobs that one script ends, erases or archives, so that it blocks Redis only briefly.
SWEEP_SIZE = 200
# Above this fraction of `maxmemory`, all new work is refused. The rest is kept for the outputs of
# accepted jobs.
NEW_WORK_THRESHOLD = 0.8
# One job in this many goes to a lower priority, so that no priority starves.
LOWER_PRIORITY_EVERY = 20
# Archived jobs whose ids share this many characters share a hash of locations.
ID_PREFIX_LENGTH = 12
# The crash counts from which a job is quarantined. worker/quarantine.py explains the levels.
CRASHES_TO_RUN_GROUPED = 2
CRASHES_TO_RUN_SINGLY = 3
# The lane of an owner's jobs that belong to no batch. An end user's lane begins with this name.
SINGLE_JOBS_LANE = "jobs"
# Usage is kept for a year, in one hash for each period of this many days.
USAGE_DAYS = 366
USAGE_PERIOD_DAYS = 32
# The least time for which a placed job is left to its worker: enough for an idle worker to claim.
MIN_PLACEMENT_DELAY_SECONDS = 0.03

MAX_RUN_JOBS = job.MAX_RUN_JOBS
SHORT_PROMPT_TOKENS = job.SHORT_PROMPT_TOKENS
ANONYMOUS_OWNER = owner.ANONYMOUS
PRIORITIES = tuple(Priority)
ENDED_STATUSES = tuple(status for status in Status if status.ended)
LINE_TIMEOUT_SECONDS = job.DEFAULT_TIMEOUT
OTHER_MODELS_LABEL = totals.OTHER_MODELS
HISTOGRAM_BOUNDS_SECONDS = totals.BOUNDS
