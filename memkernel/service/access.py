"""What a token may do."""

from contextlib import AbstractContextManager

from memkernel.errors import ForbiddenError
from memkernel.memory import Operations, open_store
from memkernel.records import Attempt, Motif, Trust
from memkernel.records.service import ROLES, Ingest, Job, Optimize, Role, Token, Work
from memkernel.service.analysis import in_processes
from memkernel.service.jobs import Jobs
from memkernel.service.runner import Runner
from memkernel.service.tokens import Tokens
from memkernel.settings import Settings
from memkernel.store.transaction import Transaction


class Service:
    """What one server shares among all its requests."""

    def __init__(self, settings: Settings) -> None:
        self.retriever = open_store(settings)
        self.database = database = self.retriever.database
        self.tokens, self.jobs = Tokens(database), Jobs(database)
        self.runner = Runner(self.jobs, settings.home)


class Access:
    """The service as one token sees it, over HTTP and MCP alike."""

    def __init__(self, service: Service, token: Token) -> None:
        self.service, self.name, self.role = service, token.name, token.role
        most: Trust = "verified" if self.has("measure") else "reported"
        self.memory = Operations(service.retriever, token.name, most, in_processes)

    def read(self) -> AbstractContextManager[Transaction]:
        """For the reports that only the pages show."""
        return self.service.database.read()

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
    """Only a motif that someone wrote has an owner. Any other rests on more than one word."""
    if isinstance(found, Attempt):
        return found.reporter
    return found.provenance.reporter if found.provenance.origin == "written" else None
