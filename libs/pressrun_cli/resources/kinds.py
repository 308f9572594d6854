"""The kinds of resource that YAML describes."""

from pressrun_cli.calls import Service

ROLES = Service("catalog", "Role")
PRINCIPALS = Service("catalog", "Principal")
CONNECTIONS = Service("catalog", "Connection")
FOLDERS = Service("renderer", "Folder")
RECIPIENTS = Service("delivery", "Recipient")
VIEWS = Service("refresher", "View")
LOADS = Service("refresher", "Load")
SCHEDULES = Service("scheduler", "Schedule")

# In the order in which they are applied: each may name those before it.
KINDS = (ROLES, PRINCIPALS, CONNECTIONS, FOLDERS, RECIPIENTS, VIEWS, LOADS, SCHEDULES)
