"""Who may use the application. The rules are those of `retain serve`."""

import hashlib
import ipaddress
import re
import socket

from starlette.requests import Request

from .._native import Error


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Access:
    """It holds only digests of the keys, since Ray stores it and state files name the tenants."""

    def __init__(self, keys: str, names: list[str]) -> None:
        listed = [key.strip() for key in keys.removesuffix(",").split(",")] if keys else []
        if not all(re.fullmatch("[!-~]+", key) for key in listed):
            raise Error(
                "RETAIN_API_KEY must hold keys of printable ASCII, without spaces, and with commas "
                "between them"
            )
        self._needs_key = bool(listed)
        self.tenants = sorted({_tenant_for(key) for key in listed}) or [""]
        self._names = {"localhost", *map(_name_in, names)}

    def check_site(self, request: Request) -> None:
        """Ray, and not we, chose where to listen. So it is the connection that must be local."""
        ends = (request.scope.get("server"), request.scope.get("client"))
        is_local = all(end and _is_address(end[0], loopback=True) for end in ends)
        if not is_local and not self._needs_key:
            raise RefusalError(403, "any address but the loopback needs keys in RETAIN_API_KEY")
        host = request.headers.get("host", "").lower()
        name = _name_in(host)
        is_known = name in self._names or (not is_local and name == socket.gethostname().lower())
        if not is_known and not _is_address(name, loopback=not self._needs_key):
            raise RefusalError(
                403, "the Host header does not name this server; allow_hosts adds a name"
            )
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise RefusalError(
                403, "the Origin header names another site, whose pages may not use this one"
            )

    def tenant_of(self, request: Request) -> str:
        if not self._needs_key:
            return ""
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        tenant = _tenant_for(key.strip())
        if scheme.lower() != "bearer" or tenant not in self.tenants:
            raise RefusalError(401, "the key is missing or wrong; send 'Authorization: Bearer KEY'")
        return tenant


def _tenant_for(key: str) -> str:
    return f"key-{hashlib.sha256(key.encode()).hexdigest()}"


def _name_in(host: str) -> str:
    return re.sub(r":[0-9]*\Z", "", host).removeprefix("[").removesuffix("]").lower()


def _is_address(name: str, *, loopback: bool) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return False
    return not loopback or (getattr(address, "ipv4_mapped", None) or address).is_loopback
