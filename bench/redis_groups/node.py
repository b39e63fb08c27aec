"""One Redis server of a group, and the password and TLS with which it is reached."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cli.children import Child
from shared.store.pool import Argument, open_pool


@dataclass(eq=False)
class Node:
    child: Child
    port: int
    url: str  # with any password and TLS options

    async def ask(self, *command: Argument) -> Any:
        """Run a command, and return its raw reply, or None if the node is down or refuses."""
        pool = open_pool(self.url)
        try:
            (reply,) = await pool.ask(command, seconds=5)
        except Exception:  # noqa: BLE001 (Faults are injected on purpose.)
            return None
        finally:
            await pool.disconnect()
        return None if isinstance(reply, Exception) else reply

    async def replication(self) -> dict[str, str]:
        info = (await self.ask("INFO", "replication") or b"").decode()
        return dict(line.split(":", 1) for line in info.splitlines() if ":" in line)

    async def is_master(self) -> bool:
        return (await self.replication()).get("role") == "master"

    async def is_in_sync(self) -> bool:
        return (await self.replication()).get("master_link_status") == "up"


@dataclass(frozen=True)
class Security:
    """A password and TLS for every server of a group."""

    password: str = ""
    certificate: str = ""  # the path of a self-signed certificate for 127.0.0.1
    key: str = ""

    def settings(self, port: int) -> list[str]:
        lines = [f"requirepass {self.password}"] if self.password else []
        if not self.certificate:
            return [f"port {port}", *lines]
        files = [f"tls-cert-file {self.certificate}", f"tls-key-file {self.key}"]
        files += [f"tls-ca-cert-file {self.certificate}", "tls-auth-clients no"]
        return ["port 0", f"tls-port {port}", "tls-replication yes", *files, *lines]

    def url(self, ports: Sequence[int], kind: str = "", path: str = "") -> str:
        scheme, query = (
            ("rediss", f"?ssl_ca_certs={self.certificate}") if self.certificate else ("redis", "")
        )
        login = f":{self.password}@" if self.password else ""
        hosts = ",".join(f"127.0.0.1:{each}" for each in ports)
        return f"{scheme}{kind}://{login}{hosts}{path}{query}"


OPEN = Security()
