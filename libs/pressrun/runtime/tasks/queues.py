"""Where a service and its workers meet on the bus."""


def task_queue(service: str) -> str:
    return f"{service}-tasks"
