import io
import os
import subprocess
import sys

import pytest


@pytest.fixture
def as_holder(monkeypatch):
    def call(token, command, *arguments):
        with monkeypatch.context() as patch:
            patch.setenv("PRESSRUN_TOKEN", token)
            return command(*arguments)

    return call


def test_roles_principals_and_tokens_decide_what_a_caller_may_do(tenant, as_holder):
    tenant("roles", "create", "auditor", "-p", "audit:read", "--description", "Looks")
    tenant("principals", "create", "ana", "--role", "auditor")
    (token,) = tenant("tokens", "create", "ana", "--days", 1).out.splitlines()
    assert as_holder(token, tenant.json, "whoami")["permissions"] == ["audit:read"]
    assert "report:read" in as_holder(token, tenant.refused, "reports", "list")

    changed = tenant.json("roles", "update", "auditor", "-p", "report:read")
    assert (changed["permissions"], changed["description"]) == (["report:read"], "Looks")
    as_holder(token, tenant, "reports", "list")
    tenant("principals", "disable", "ana")
    assert ["ana", "user", "disabled", "auditor"] in tenant("principals", "list").rows
    as_holder(token, tenant.refused, "whoami")
    tenant("principals", "enable", "ana")
    assert as_holder(token, tenant, "whoami").out.startswith("ana, ")

    ((token_id, state, *_),) = tenant("tokens", "list", "ana").rows
    assert state == "active"
    tenant("tokens", "revoke", token_id)
    assert tenant("tokens", "list", "ana").rows[0][1] == "revoked"
    assert "revoked" in as_holder(token, tenant.refused, "whoami")

    tenant.refused("roles", "delete", "auditor")
    assert tenant.json("principals", "update", "ana", "--role", "")["roles"] == []
    tenant("roles", "delete", "auditor")
    tenant("principals", "delete", "ana")
    deeds = [row[2] for row in tenant("audit", "--action", "role", "--from", "2020-01-01").rows]
    assert deeds == ["role.delete", "role.update", "role.create"]
    assert tenant.json("audit", "--until", "2020-01-01") == []


def test_an_invitation_prints_only_its_link(tenant):
    tenant("principals", "create", "ana")
    (link,) = tenant("principals", "invite", "ana").out.splitlines()
    assert link.startswith("http")
    assert "/invitations/" in link


def test_accounts_are_listed_for_the_operator_alone(operator, as_holder):
    token = operator("accounts", "create", "outpost", "--administrator", "boss").out.strip()
    assert "outpost" in [row[0] for row in operator("accounts", "list").rows]
    assert as_holder(token, operator, "whoami").out.startswith("boss, in the account outpost")
    as_holder(token, operator.refused, "accounts", "list")


def test_a_person_at_a_terminal_is_asked_before_a_deletion(tenant, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    tenant("folders", "create", "board", "--role", "analyst")
    monkeypatch.setattr("sys.stdin", Terminal("n\n"))
    tenant("folders", "delete", "board", status=1)
    assert tenant("folders", "list").rows == [["board", "analyst"]]
    tenant("folders", "delete", "board", "--yes")
    tenant.refused("folders", "get", "board")


def test_the_shell_completes_names_from_the_server(tenant):
    asked = {"_PRESSRUN_COMPLETE": "complete_bash", "COMP_WORDS": "pressrun roles get a"}
    done = subprocess.run(
        [sys.executable, "-m", "pressrun_cli"],
        env={**os.environ, **asked, "COMP_CWORD": "3"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.split() == ["admin", "analyst"]
