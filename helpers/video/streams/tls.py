"""How a server's certificate is checked, for Python's connections and for FFmpeg's."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import certifi

from helpers.base.files import existing_file
from helpers.errors import InputError


@dataclass(frozen=True)
class Tls:
    ca_file: Path | None = None
    """The certificates to trust, in place of the system's."""
    hostname: str | None = None
    """What the certificate must name, in place of the URL's host."""
    verify: bool = True

    @property
    def bundle(self) -> str:
        """PyAV's FFmpeg looks for one only where the machine that built it had one."""
        if self.ca_file:
            return str(existing_file(self.ca_file).absolute())
        return ssl.get_default_verify_paths().cafile or certifi.where()

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            return context
        try:
            context.load_verify_locations(self.bundle)
        except ssl.SSLError as error:
            raise InputError(f"{self.bundle} holds no certificate in PEM format.") from error
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A camera's own, without its maker's.
        return context

    def ffmpeg_options(self) -> dict[str, str]:
        if not self.verify:
            return {"tls_verify": "0"}
        hostname = {"verifyhost": self.hostname} if self.hostname else {}
        return {"tls_verify": "1", "ca_file": self.bundle} | hostname


def refusal(error: ssl.SSLCertVerificationError) -> str:
    return (
        f"its TLS certificate is not trusted ({error.verify_message.rstrip('.')}). Give a camera's own "
        "certificate with --ca-file, and the name in it with --tls-hostname. --insecure turns the check off"
    )
