"""The kinds of resource that a project's files describe."""

from pressrun_cli.calls import Service

ROLES = Service("catalog", "Role")
PRINCIPALS = Service("catalog", "Principal")
CONNECTIONS = Service("catalog", "Connection")
FOLDERS = Service("renderer", "Folder")
RECIPIENTS = Service("delivery", "Recipient")
VIEWS = Service("refresher", "View")
LOADS = Service("refresher", "Load")
SCHEDULES = Service("scheduler", "Schedule")
REPORTS = Service("catalog", "Report")

# Those of YAML files, in the order in which they are applied: each may name those before it.
KINDS = (ROLES, PRINCIPALS, CONNECTIONS, FOLDERS, RECIPIENTS, VIEWS, LOADS, SCHEDULES)
