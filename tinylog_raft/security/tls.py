"""Loads TLS contexts from files, with errors that say which file is wrong."""

import ssl
from typing import NoReturn

from tinylog_raft.errors import InvalidSettingError


def server_context(cert: str, key: str) -> ssl.SSLContext:
    def refuse_to_prompt() -> NoReturn:
        raise InvalidSettingError(f"{key} is encrypted; give --tls-key one with no passphrase")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # Send no session tickets. A client that closed with a ticket unread would reset the connection,
    # and lose what it had sent.
    context.num_tickets = 0
    try:
        for path in (cert, key):
            open(path, "rb").close()
        context.load_cert_chain(cert, key, refuse_to_prompt)
    except ssl.SSLError:
        raise InvalidSettingError(
            f"{cert} and {key} are not a PEM certificate and its key; check --tls-cert and "
            "--tls-key"
        ) from None
    except OSError as error:
        raise InvalidSettingError(f"cannot read {path}: {error.strerror}") from None
    return context


def client_context(ca: str) -> ssl.SSLContext:
    """Make a context that checks the server's certificate and its host name.

    It trusts `ca`, or the system's authorities if `ca` is empty.
    """
    # Avoid `create_default_context`, whose strictness about certificates varies between versions of
    # Python.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            context.load_verify_locations(ca)
        else:
            context.load_default_certs()
    except ssl.SSLError:
        raise InvalidSettingError(f"{ca} holds no PEM certificate; give the CA's") from None
    except OSError as error:
        raise InvalidSettingError(f"cannot read {ca}: {error.strerror}") from None
    return context


def why_untrusted(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
    return f"TLS failed: {(error.reason or 'connection closed').lower().replace('_', ' ')}"
