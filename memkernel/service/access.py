"""What a token may do."""

from dataclasses import dataclass

from memkernel.errors import ForbiddenError
from memkernel.knowledge.jobs import Jobs
from memkernel.knowledge.tokens import Tokens
from memkernel.memory import Memory
from memkernel.messages import ROLES, Ingest, Job, Optimize, Role, Token, Work
from memkernel.records import Attempt, Motif
from memkernel.service.runner import Runner


@dataclass(frozen=True)
class Service:
    memory: Memory
    tokens: Tokens
    jobs: Jobs
    runner: Runner


class Access:
    """The service as one token sees it, over HTTP and MCP alike."""

    def __init__(self, service: Service, token: Token) -> None:
        self.service, self.name, self.role = service, token.name, token.role
        self.memory = service.memory._acting(
            token.name, "verified" if self.has("measure") else "reported"
        )

    def has(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def require(self, role: Role, what: str = "This") -> None:
        if not self.has(role):
            raise ForbiddenError(f"{what} needs the role {role}, and {self.name} has {self.role}.")

    def require_own(self, reporter: str | None) -> None:
        if reporter != self.name:
            self.require("admin", "Changing another's work")

    def may_retract(self, found: Attempt | Motif) -> bool:
        return self.has("write" if _owner(found) == self.name else "admin")

    def retract(self, found: Attempt | Motif, reason: str) -> None:
        self.require("write")
        self.require_own(_owner(found))
        self.memory.retract(found.id, reason)

    def submit(self, work: Work) -> Job:
        self.require("run", "Having code executed")
        if isinstance(work, Ingest) or (isinstance(work, Optimize) and work.api_base):
            self.require("admin", "Having the server read a path or fetch a URL")
        job = self.service.jobs.submit(work, self.name)
        self.service.runner.stir()
        return job

    def job(self, id: str) -> Job:
        return self.service.jobs.job(id)


def _owner(found: Attempt | Motif) -> str | None:
    """A motif that rests on more than its author's word is nobody's own."""
    if isinstance(found, Attempt):
        return found.reporter
    return found.provenance.reporter if found.provenance.origin == "written" else None
