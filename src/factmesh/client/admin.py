"""The client's methods for operating a site: status, tokens, keys, maintenance and its cluster."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from factmesh.api import cluster as cluster_api
from factmesh.api import maintenance, site
from factmesh.api import tokens as tokens_api
from factmesh.api.console import ListDomains
from factmesh.api.operation import Right
from factmesh.api.partners import keys
from factmesh.client.base import Base, method, target_of
from factmesh.client.documents import texts
from factmesh.config.home import private_draft
from factmesh.errors import NoDaemon, NotFound, Refused
from factmesh.formats import media_types

_RESTART_SECONDS = 60
_OTHER_SUFFIXES = {
    *media_types.SUFFIXES,
    *(".xlsx", ".xls", ".ods", ".parquet", ".txt", ".xml", ".html", ".pdf", ".zip", ".gz", ".tar"),
}


def export_format(path: Path) -> Literal["car", "jsonl"]:
    if (suffix := path.suffix.lower()) in (".jsonl", ".ndjson"):
        return "jsonl"
    if suffix in _OTHER_SUFFIXES:
        raise Refused(
            f"An export holds signed assertions, and is no {suffix} file. Name it .car or .jsonl. "
            "For a table, use `factmesh dataset get`, `query` or `series`."
        )
    return "car"


class AdminCalls(Base):
    """The methods for operating a site."""

    status = method(site.GetStatus)
    domains = method(ListDomains)
    me = method(tokens_api.GetOwnToken)
    tokens = method(tokens_api.ListTokens)
    revoke_token = method(tokens_api.RevokeToken)
    confirm_token = method(tokens_api.ConfirmToken)
    known_keys = method(keys.ListKeys)
    distrust = method(keys.DistrustKey)
    trust = method(keys.TrustKey)
    forget_keys = method(keys.ForgetKeys)
    check = method(maintenance.CheckStore)
    age_limits = method(maintenance.ListAgeLimits)
    recovery = method(maintenance.GetRecovery)
    finish_recovery = method(maintenance.FinishRecovery)
    confirm_recovery = method(maintenance.ConfirmRecovery)
    cluster = method(cluster_api.GetCluster)
    invite = method(cluster_api.InviteMember)
    forget_member = method(cluster_api.ForgetMember)

    def metrics(self) -> str:
        """The site's metrics, in Prometheus's text format."""
        return self.call(site.GetMetrics()).decode()

    def create_token(
        self, name: str, *rights: Right, domains: str | Iterable[str] | None = None
    ) -> tokens_api.NewToken:
        """Make a named token for `domains`, each NAME or SOURCE/NAME, or with None for all."""
        named: Any = None
        if domains is not None:
            pairs = (text.rpartition("/")[::2] for text in texts(domains))
            named = [{"source": source or None, "name": domain} for source, domain in pairs]
        return self.call(tokens_api.CreateToken(name, rights, named))

    def rotate_key(self, *, stolen: bool = False, next_key: Path | None = None) -> str:
        """Move to the next key, and return it. Give `next_key` if it is kept outside the home."""
        seed = next_key.read_text("utf-8-sig", "replace").strip() if next_key else None
        return self.call(keys.RotateKey(stolen, seed))["key"]

    def purge(
        self, *cids: str, with_earlier_versions: bool = False, dry_run: bool = False
    ) -> maintenance.Purge:
        """Permanently remove these assertions' content, and what this site derived from them."""
        return self.call(maintenance.PurgeAssertions(list(cids), with_earlier_versions, dry_run))

    purged_by_source = method(maintenance.ListPurgedBySource)

    def set_age_limit(self, domain: str, age: str | None, *, source: str | None = None) -> None:
        """Have assertions purged once older than `age`, such as "90d". None removes the limit."""
        if age is None:
            self.call(maintenance.RemoveAgeLimit(domain, source))
        else:
            self.call(maintenance.SetAgeLimit(domain, age, source))

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        format: Literal["car", "jsonl"] | None = None,
        domains: str | Sequence[str] = (),
        source: str | None = None,
    ) -> None:
        """Write assertions, with their notices and attachments, to a file: whole or not at all."""
        format = format or export_format(Path(path))
        target = target_of(maintenance.ExportArchive(format, texts(domains), source))
        with private_draft(Path(path)) as file:
            file.writelines(self._connection.download(target))

    def import_file(self, path: str | os.PathLike[str]) -> maintenance.Imported:
        """Verify and store the assertions of an export, in either format."""
        with Path(path).open("rb") as file:
            return self.call(maintenance.ImportArchive(), file)

    def create_cluster(
        self, nats: Sequence[str], *, name: str | None = None, replicas: int | None = None
    ) -> bytes:
        """Make the site a cluster's first member. Returns the join file, which is a secret."""
        invitation = self.call(cluster_api.CreateCluster(texts(nats), name, replicas))
        self._await_restart(member=True)
        return invitation

    def leave_cluster(self) -> None:
        """Continue as a site on one machine. Stop the other members first."""
        self.call(cluster_api.LeaveCluster())
        self._await_restart(member=False)

    def recover_cluster(self) -> cluster_api.Recovered:
        """Merge all members' logs after NATS has lost writes. Start every member first."""
        recovered = self.call(cluster_api.RecoverCluster())
        self._await_restart(member=True)
        return recovered

    def _await_restart(self, *, member: bool) -> None:
        give_up = time.monotonic() + _RESTART_SECONDS
        while time.monotonic() < give_up:
            with suppress(NoDaemon):
                try:
                    if self.cluster().writable and member:
                        return
                except NotFound:
                    if not member:
                        return
            time.sleep(0.1)
